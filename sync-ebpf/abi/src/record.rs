//! Records in the ring from the hooks to the daemon: a [`Header`], then the body of its kind.

#[cfg(feature = "daemon")]
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::entry;

#[derive(Clone, Copy, Debug, Default)]
#[cfg_attr(feature = "daemon", derive(FromBytes, IntoBytes, Immutable, KnownLayout))]
#[repr(C)]
pub struct Header {
    /// Taken, like the marker, after the record's place in the ring: so once the daemon has read
    /// a record, none that is older than the moment of its request can follow.
    pub time: u64,
    /// In the stream of `cpu`, or [`Self::UNMARKED`].
    pub sequence: u64,
    /// A [`super::Space::id`], or 0.
    pub space: u32,
    pub tid: u32,
    /// The low bits of [`super::Outbox::lost`], which place a loss among the records.
    pub lost: u32,
    pub cpu: u16,
    /// One of [`kind`].
    pub kind: u16,
}

impl Header {
    pub const UNMARKED: u64 = u64::MAX;
}

/// The kinds of record. Those that name no body have none. From 32 on they are not about memory.
pub mod kind {
    pub const CLOCK: u16 = 0;
    /// Without a space, the thread id is the pid of a process that is not followed, if such are named.
    pub const SWITCH: u16 = 1;
    /// [`super::Start`]
    pub const START: u16 = 2;
    pub const END: u16 = 3;
    /// A task's name, 16 bytes.
    pub const NAME: u16 = 4;
    /// [`super::Observation`], then its entries.
    pub const OBSERVATION: u16 = 5;
    /// [`super::PathPart`]
    pub const PATH_PART: u16 = 6;
    /// The space, or with 0 any space, has changed at an unknown address.
    pub const SUSPECT: u16 = 7;
    /// Every entry of the space has been reported since its start.
    pub const BORN: u16 = 8;
    /// [`crate::CachedFrames`]
    pub const CACHED: u16 = 9;
    /// [`super::FileVersion`]
    pub const FILE: u16 = 10;
    /// A new thread of the space. The body is that of [`NAME`].
    pub const THREAD_START: u16 = 11;
    /// Names no space, since the thread may have let go of it.
    pub const THREAD_END: u16 = 12;
    /// [`super::Fault`]
    pub const FAULT: u16 = 13;
    /// The process has been moved. The body is a [`super::Start::cgroup`].
    pub const CGROUP: u16 = 14;
    /// [`super::ThreadMemory`]
    pub const THREAD_MEMORY: u16 = 15;
    /// [`crate::TakenFrames`]
    pub const TAKEN: u16 = 16;
    /// The kernel has no more use for these [`crate::Frames`].
    pub const RELEASED: u16 = 17;
    /// These [`crate::Frames`] are part of a stack of the kernel's.
    pub const STACK: u16 = 18;
    /// These [`crate::Frames`] have been allocated as a huge page.
    pub const HUGE_PAGE: u16 = 19;
}

/// Where a thread keeps its stack and its thread-local block. What is not known is 0.
#[derive(Clone, Copy, Debug, Default)]
#[cfg_attr(feature = "daemon", derive(FromBytes, IntoBytes, Immutable, KnownLayout))]
#[repr(C)]
pub struct ThreadMemory {
    pub stack_end: u64,
    pub stack_size: u64,
    pub pointer: u64,
}

#[derive(Clone, Copy, Debug, Default)]
#[cfg_attr(feature = "daemon", derive(FromBytes, IntoBytes, Immutable, KnownLayout))]
#[repr(C)]
pub struct Start {
    pub mm: u64,
    pub pid: u32,
    pub parent: u32,
    /// One of the constants below.
    pub birth: u64,
    /// The key of earlier [`PathPart`]s, [`Self::ROOT_CGROUP`], or 0 in a kernel without cgroups.
    pub cgroup: u64,
    pub name: [u8; 16],
}

impl Start {
    pub const EXISTING: u64 = 0;
    pub const FORK: u64 = 1;
    pub const EXEC: u64 = 2;

    pub const ROOT_CGROUP: u64 = 1;
}

/// Why the hooks looked at a range.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Cause {
    /// A fault, so new anonymous frames are fresh.
    Fault,
    /// Pages may have come from elsewhere, but none has gone.
    Arrival,
    /// Pages may have gone, or come from elsewhere.
    Change,
    /// Pages may have gone, or been replaced by fresh frames.
    Fill,
    /// Only page tables may have gone.
    Tables,
    /// The daemon asked.
    Sweep,
}

impl Cause {
    /// The kernel clears an entry for a moment whenever it changes its rights. So an empty entry
    /// counts only if the hook is about a change that can empty it.
    #[inline]
    pub const fn only_adds(cause: u8) -> bool {
        cause == Self::Fault as u8 || cause == Self::Arrival as u8
    }
}

/// Consecutive entries of one page table, read after the record took its place in the ring. Every
/// change is followed by such a look, so the last observation of an entry is the true one.
#[derive(Clone, Copy, Debug, Default)]
#[cfg_attr(feature = "daemon", derive(FromBytes, IntoBytes, Immutable, KnownLayout))]
#[repr(C)]
pub struct Observation {
    /// The first address that the first entry translates.
    pub vaddr: u64,
    /// The physical address of the table at each level from 1, valid from `level` up.
    pub tables: [u64; 5],
    pub area: Area,
    /// Above level 1 only the first entry follows: any others are empty, as it is. But a table that
    /// [may be shared](Self::is_shareable) follows whole.
    pub count: u32,
    pub level: u16,
    /// A [`Cause`].
    pub cause: u16,
}

impl Observation {
    /// Processes that map the same aligned GiB of a hugetlb file use one table for it, so a fault of
    /// one maps the page for all.
    #[inline]
    pub const fn is_shareable(&self) -> bool {
        const FLAGS: u64 = Area::HUGETLB | Area::MAY_SHARE;
        let start = self.vaddr & !(entry::GIGABYTE - 1);
        self.level == 2
            && self.area.flags & FLAGS == FLAGS
            && self.area.start <= start
            && start + entry::GIGABYTE <= self.area.end
    }
}

/// In short, an [`Observation`] of one entry after a fault. It lies in an anonymous area and under a
/// table of level 2 that earlier observations have told of.
#[derive(Clone, Copy, Debug, Default)]
#[cfg_attr(feature = "daemon", derive(FromBytes, IntoBytes, Immutable, KnownLayout))]
#[repr(C)]
pub struct Fault {
    pub vaddr: u64,
    /// The physical address of the table that holds the entry.
    pub table: u64,
    pub entry: u64,
}

/// The VMA around an observation. All zero if there is none, or if the hook cannot be about a new one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "daemon", derive(FromBytes, IntoBytes, Immutable, KnownLayout))]
#[repr(C)]
pub struct Area {
    pub start: u64,
    pub end: u64,
    pub page_offset: u64,
    /// The key of earlier [`PathPart`]s, or one of the constants below.
    pub name: u64,
    /// The kernel's `vm_flags`, less those that are not named below.
    pub flags: u64,
}

impl Area {
    pub const ANONYMOUS: u64 = 0;
    pub const HEAP: u64 = 1;
    pub const STACK: u64 = 2;
    /// Set in every key.
    pub const NAMED: u64 = 1 << 63;

    pub const WRITE: u64 = 0x2;
    pub const EXECUTE: u64 = 0x4;
    pub const MAY_SHARE: u64 = 0x80;
    pub const HUGETLB: u64 = 0x40_0000;
}

/// Tells which file lies behind the name of a private or executable area, for a process that may be
/// gone before the daemon can look. Comes before the parts of its path.
#[derive(Clone, Copy, Debug, Default)]
#[cfg_attr(feature = "daemon", derive(FromBytes, IntoBytes, Immutable, KnownLayout))]
#[repr(C)]
pub struct FileVersion {
    /// An [`Area::name`].
    pub key: u64,
    pub inode: u64,
    pub size: u64,
    pub modified_seconds: u64,
    pub modified_nanos: u64,
}

/// One name of a path, which is spelled from the file up to the root.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(feature = "daemon", derive(FromBytes, IntoBytes, Immutable, KnownLayout))]
#[repr(C)]
pub struct PathPart {
    pub key: u64,
    pub depth: u32,
    /// One of the constants below.
    pub role: u32,
    pub name: [u8; 256],
}

impl PathPart {
    pub const INNER: u32 = 0;
    /// Ends the path. The name is empty, except for a file without a folder, such as a memfd.
    pub const ROOT: u32 = 1;
    /// The whole name of a mapping such as `[vdso]`.
    pub const SPECIAL: u32 = 2;
    pub const MAX_DEPTH: u32 = 128;
}
