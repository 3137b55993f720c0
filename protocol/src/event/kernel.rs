//! Events from the kernel hooks, and from the daemon about itself.

use alloc::boxed::Box;
use alloc::string::String;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use crate::{MarkerWindow, PhysAddr, SpaceId, VirtAddr};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum KernelEvent {
    /// The first event of a capture.
    Session(Box<Session>),
    /// Does nothing but carry a marker, which ties kernel time to bus time, and show that no
    /// earlier event is still to come.
    Clock,
    /// From now on `cpu` runs the event's thread. `space` is `None` for a kernel thread, the idle
    /// task (both with pid 0) or a process that is not followed.
    Switch {
        cpu: u16,
        space: Option<SpaceId>,
    },
    /// A process is an address space. A `vfork` child stays a thread of its parent until `exec`.
    ProcessStart {
        space: SpaceId,
        parent: u32,
        name: String,
        cause: Birth,
        tracer: bool,
    },
    /// Comes after the `Unmap` of its last page.
    ProcessEnd {
        space: SpaceId,
    },
    /// The event's thread has this name. It is the process's name too if `tid` equals `pid`.
    Name {
        space: SpaceId,
        name: String,
    },
    /// Replaces the parts of earlier mappings that it overlaps. Comes before the `Map` of its pages.
    Mapping {
        space: SpaceId,
        vaddr: VirtAddr,
        size: u64,
        mapping: Box<Mapping>,
    },
    /// A run of pages, contiguous in both addresses. No page of it is mapped in `space` already.
    Map {
        space: SpaceId,
        vaddr: VirtAddr,
        paddr: PhysAddr,
        size: u64,
        huge: bool,
        origin: Origin,
    },
    /// A run of pages, each of which an earlier `Map` reported.
    Unmap {
        space: SpaceId,
        vaddr: VirtAddr,
        paddr: PhysAddr,
        size: u64,
    },
    /// The frame holds a page table whose first entry translates `vaddr`. At level 1 an entry
    /// covers 4 KiB, at level 2 it covers 2 MiB, and so on.
    PageTable {
        space: SpaceId,
        paddr: PhysAddr,
        vaddr: VirtAddr,
        level: u8,
    },
    PageTableFree {
        space: SpaceId,
        paddr: PhysAddr,
    },
    /// From now on these frames serve `purpose`, whenever no process maps them.
    KernelMemory {
        paddr: PhysAddr,
        size: u64,
        purpose: Purpose,
        /// That of an earlier `KernelName`. With one, `Purpose::Other` means that the kernel has taken the frames.
        name: Option<u32>,
    },
    /// Events went missing during the event's `span`, which leaves `scope` unknown. A loss that
    /// concerns several things is one event for each, of which only the first has the `count`.
    Loss {
        space: Option<SpaceId>,
        cause: LossCause,
        count: u64,
        scope: LossScope,
    },
    /// The `Map` and `Unmap` events so far add up to the page tables of `space` again.
    Snapshot {
        space: SpaceId,
    },
    /// The event's thread has stopped waiting. `waker` is a thread id, if a wake ended the wait.
    FutexWait {
        vaddr: VirtAddr,
        wait_ns: u64,
        waker: Option<u32>,
    },
    FutexWake {
        vaddr: VirtAddr,
        woken: u32,
    },
    /// Names a device before its first `Dma`.
    Device {
        device: u32,
        name: String,
    },
    Dma {
        action: DmaAction,
        device: u32,
        direction: DmaDirection,
        paddr: PhysAddr,
        size: u64,
    },
    /// Something that whoever reads the capture should know, such as why a process has no objects.
    Notice {
        text: String,
    },
    /// Some or all of the objects or locks of the event's process are missing from the capture.
    Unfollowed(Box<Unfollowed>),
    /// The event's thread has ended.
    ThreadEnd {
        space: SpaceId,
    },
    /// From now on the process is in this cgroup of version 2. `path` is spelled as in
    /// `/proc/PID/cgroup`, such as `/system.slice/redis.service`. An empty one is unknown.
    Cgroup {
        space: SpaceId,
        path: String,
    },
    /// Where the event's thread keeps its own data. A process's first thread has only a `pointer`.
    ThreadMemory {
        space: SpaceId,
        /// Its stack ends here, and its thread-local block lies above.
        stack_end: Option<VirtAddr>,
        /// `clone3` says that, and `clone` does not.
        stack_size: Option<u64>,
        /// Its thread-local variables end here.
        pointer: VirtAddr,
    },
    /// Such as `[slab] dentry`.
    KernelName {
        name: u32,
        text: String,
    },
    KernelVariables(Box<KernelVariables>),
    /// Comes beside a `Loss`. What the kernel has taken frames for is unknown, until it is told again.
    KernelFramesLost,
    /// The kernel has allocated a huge page for some process or file, and may map it much later.
    HugePageTaken {
        paddr: PhysAddr,
    },
}

/// Variables of the kernel that lie one behind the other.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct KernelVariables {
    /// Such as `kernel data` or `per-cpu`.
    pub kind: String,
    /// Where the first lies, once for each copy.
    pub bases: Vec<PhysAddr>,
    pub sizes: Vec<u32>,
    /// With a space between them. That of bytes which no variable has is empty.
    pub names: String,
}

/// Shown as "`name` (pid 7) was not fully followed: `cause`; `remedy`".
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unfollowed {
    pub name: String,
    /// Such as "it is statically linked".
    pub cause: String,
    /// Such as "use --heap uprobes".
    pub remedy: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Session {
    pub host: String,
    pub kernel: String,
    pub cpus: u16,
    /// Add to an event's time for nanoseconds since 1970, by that machine's clock.
    pub unix_offset_ns: i64,
    /// Which hooks the kernel allowed.
    pub tier: String,
    /// What those hooks do not see as it happens, a sentence each.
    pub blind_spots: Vec<String>,
    /// Whether every process is followed, so that a frame has no owners but those reported.
    pub whole_system: bool,
    /// `None` if no markers were written.
    pub window: Option<MarkerWindow>,
    /// Which hook of a better tier the kernel did not take, and why.
    pub refusal: Option<String>,
    /// Whether the frames that the kernel takes for itself and frees are reported.
    pub has_kernel_frames: bool,
    /// Whether a switch to a process that is not followed has that process's pid.
    pub names_strangers: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Birth {
    /// Running before the daemon attached.
    Existing,
    Fork,
    Exec,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mapping {
    /// A file's path, or `[heap]`, `[stack]`, `[anon]` and the like.
    pub name: String,
    pub file_offset: u64,
    pub writable: bool,
    pub executable: bool,
    pub shared: bool,
    /// The GNU build id of the file, if it has one that could be read.
    pub build_id: Option<Vec<u8>>,
    /// Of a file that is mapped as code.
    pub version: Option<FileVersion>,
}

/// Tells a file from those that have lain at its path before or since.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FileVersion {
    pub size: u64,
    /// Since 1970.
    pub modified_ns: i64,
}

/// Where the contents of a newly mapped frame came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Origin {
    /// The kernel has just zeroed or filled an anonymous frame for this owner.
    Fresh,
    /// An anonymous frame that was in use before: inherited by `fork`, moved by `mremap`, or found
    /// by a snapshot.
    Existing,
    /// A frame of the page cache, shared memory included.
    File,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Purpose {
    Text,
    PageCache,
    /// Our own buffers and maps.
    Tracer,
    /// A kernel section or an entry of the firmware's memory map.
    Named(String),
    /// Ends an earlier purpose.
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum LossCause {
    RingFull,
    HookSkipped,
    SlowReceiver,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum LossScope {
    /// What the loss's `space` owns, until its next `Snapshot`. Without a space: what each one
    /// owns, the devices' buffers, and also all of `Switches`.
    Memory,
    /// What each CPU runs, until its next `Switch`.
    Switches,
    /// Nothing new: the lost events were of futexes or the like, or of what is unknown already.
    Nothing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DmaAction {
    /// The device owns the buffer from here on.
    Map,
    Unmap,
    SyncForCpu,
    SyncForDevice,
    /// CPU and device share the buffer until it is freed.
    AllocCoherent,
    FreeCoherent,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum DmaDirection {
    Both,
    ToDevice,
    FromDevice,
}
