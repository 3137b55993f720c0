//! What the daemon tells the hooks.

use hmtt_protocol::{MarkerWindow, PhysAddr};
#[cfg(feature = "daemon")]
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// Fixed before loading, so the verifier skips the code that it turns off.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(feature = "daemon", derive(FromBytes, IntoBytes, Immutable, KnownLayout))]
#[repr(C)]
pub struct Config {
    /// Of size 0 if no markers are written.
    pub window: MarkerWindow,
    /// The hooks wake the daemon each time they have written this many bytes, a power of two.
    pub wake_bytes: u64,
    /// A set of the constants below.
    pub flags: u64,
    /// With [`Self::CGROUP`], the id of the cgroup.
    pub cgroup: u64,
}

impl Config {
    pub const WHOLE_SYSTEM: u64 = 1;
    /// Follow the daemon's children.
    pub const SPAWNED: u64 = 1 << 1;
    pub const CGROUP: u64 = 1 << 2;
    pub const EXACT_FUTEXES: u64 = 1 << 3;
    pub const EXACT_HEAP: u64 = 1 << 4;
    /// The hooks that can be preempted have spares.
    pub const SPARES: u64 = 1 << 5;

    pub const UNSET: Self = Self {
        window: MarkerWindow { base: PhysAddr(0), size: 0, channel_mask: 0 },
        wake_bytes: 0,
        flags: 0,
        cgroup: 0,
    };
}

/// What the daemon learns by looking at the kernel's memory, once the hooks are loaded.
#[derive(Clone, Copy, Debug, Default)]
#[cfg_attr(feature = "daemon", derive(FromBytes, IntoBytes, Immutable, KnownLayout))]
#[repr(C)]
pub struct Machine {
    /// `page_offset_base`
    pub direct_map: u64,
    /// `vmemmap_base`, or 0 if it was not found.
    pub page_array: u64,
    /// Of page tables: 4 or 5.
    pub levels: u64,
    /// The bits of an entry that are a physical address.
    pub addresses: u64,
    /// The kernel's address of the marker window.
    pub window_address: u64,
    /// The daemon's pid namespace, in which all ids are given.
    pub pid_level: u64,
    pub pid_namespace: u64,
    /// As the first pid namespace has it.
    pub tracer_pid: u64,
    /// The daemon's root folder, at which paths start.
    pub root_mount: u64,
    pub root_dentry: u64,
    /// Changing it makes the hooks spell out each file's path again.
    pub name_epoch: u64,
    /// Not 0 if the kernel's memory is to be named.
    pub names_kernel: u64,
}

/// What the hooks tell the daemon apart from the ring.
#[derive(Clone, Copy, Debug, Default)]
#[cfg_attr(feature = "daemon", derive(FromBytes, IntoBytes, Immutable, KnownLayout))]
#[repr(C)]
pub struct Outbox {
    /// Records that found the ring or a table full.
    pub lost: u64,
    pub spaces_started: u64,
    /// How often a spare has run for a hook that the kernel skipped.
    pub made_up: u64,
    /// The same for the hooks of the page allocator.
    pub pages_made_up: u64,
    /// The result of the daemon's last request.
    pub answer: u64,
    /// Sets of [`crate::failure`]s: all so far, and those that have been logged.
    pub failed: u64,
    pub logged: u64,
}

/// A followed address space, filed under the address of its `mm_struct`.
#[derive(Clone, Copy, Debug, Default)]
#[cfg_attr(feature = "daemon", derive(FromBytes, IntoBytes, Immutable, KnownLayout))]
#[repr(C)]
pub struct Space {
    /// From 1.
    pub id: u32,
    pub pid: u32,
    /// Tracepoint tier: the end of the heap at the last look.
    pub brk: u64,
    /// Tracepoint tier: not 0 if the daemon has been asked for a sweep that has not begun yet.
    pub suspect: u64,
    /// Not 0 once the thread pointer of its first thread has been reported.
    pub thread_pointer: u64,
}

/// The first argument of the program that the daemon runs itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u64)]
pub enum Request {
    /// Writes a clock record, and logs new failures.
    Clock,
    /// Writes a switch record for the task on this CPU.
    Running,
    /// Pid: follows the process, and answers with the id of its space. With 0, follows every
    /// process that should be and is not, and announces the others again.
    Adopt,
    /// Address space, its id, start, end, steps: reports entries, and answers with how far it got,
    /// or with [`Self::GONE`].
    Sweep,
    /// Address: answers with the 8 bytes there.
    Peek,
    /// Answers with the address of the daemon's task.
    Task,
}

impl Request {
    pub const GONE: u64 = u64::MAX;
}

/// The most address spaces that are followed at once.
pub const MAX_SPACES: u32 = 1 << 14;
/// The table of processes whose children are followed has a byte for each pid, in this many rows.
pub const FAMILY_ROWS: u32 = 1024;
