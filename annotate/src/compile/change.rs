//! Events, reduced to what they do to the state.
//!
//! An event happens somewhere in an interval, so it becomes two changes: at the start the new state
//! becomes possible, and at the end the old one stops being so. Intervals overlap, so changes are
//! counts that go up and down, and give the same state in whatever order they meet.

use hmtt_protocol::event::{DmaAction, DmaDirection};
use hmtt_protocol::{Cycles, Frame, PAGE_SHIFT, PhysAddr, VirtAddr};
use serde::{Deserialize, Serialize};

use crate::lines::page_start;
use crate::names::{
    BuildId, CgroupId, FileId, FunctionId, MappingId, NestId, ObjectId, ProcessId, RegionId,
    SiteId, ThreadId,
};

/// Takes effect before the first record whose cycle, or in a classic trace index, reaches `at`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Timed {
    pub at: u64,
    pub change: Change,
}

/// Changes in the order of `at`.
pub(crate) trait Changes {
    /// `None` at the end.
    fn peek(&mut self) -> Option<&Timed>;
    fn skip(&mut self);
}

impl Changes for &[Timed] {
    fn peek(&mut self) -> Option<&Timed> {
        self.first()
    }

    fn skip(&mut self) {
        self.split_off_first();
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum Change {
    /// A step for `count` pages, on as many consecutive frames. `noted` is the time of the event.
    Hold {
        page: MappedPage,
        frame: Frame,
        count: u32,
        step: Step,
        noted: Cycles,
    },
    /// Replaces the areas that it overlaps.
    Area {
        process: ProcessId,
        start: VirtAddr,
        end: VirtAddr,
        area: Area,
    },
    Purpose {
        frame: Frame,
        end: Frame,
        purpose: Option<KernelUse>,
    },
    /// The kernel frees the frames. Its stores to them may still be in the cache.
    Freeing {
        frame: Frame,
        count: u32,
    },
    /// The kernel may be clearing the frames for this use, or with `is_done` it has them.
    Taking {
        frame: Frame,
        count: u32,
        named: NamedUse,
        noted: Cycles,
        is_done: bool,
    },
    /// Events about the frames that the kernel takes and frees are missing.
    ForgetKernelUses,
    TableFreed {
        frame: Frame,
    },
    Dma {
        action: DmaAction,
        device: u32,
        direction: DmaDirection,
        start: PhysAddr,
        end: PhysAddr,
        noted: Cycles,
    },
    /// The CPU may be running this from now on (1), or no longer (-1).
    Run {
        cpu: u16,
        runner: Runner,
        count: i32,
    },
    /// Events about the pages of the process, or with `None` about anything, are missing.
    Missing {
        process: Option<ProcessId>,
        count: i32,
    },
    /// The process is older than the capture, and its pages are still being listed.
    Unlisted {
        process: ProcessId,
        count: i32,
    },
    WholeSystem,
    /// The thread may have left its region or function, until `has_entered` says where it is.
    Scope {
        process: ProcessId,
        thread: ThreadId,
        scope: Scope,
        has_entered: bool,
    },
    Object {
        process: ProcessId,
        change: ObjectChange,
    },
    ThreadEnd {
        process: ProcessId,
        thread: ThreadId,
    },
    ProcessEnd(ProcessId),
    /// A sample shows that the kernel uses the frame. Any purpose that it has says more, and stays.
    SampledByKernel {
        frame: Frame,
        kind: MappingId,
    },
    Cgroup {
        process: ProcessId,
        change: CgroupChange,
    },
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum CgroupChange {
    /// The process may have left its cgroup, until `Enter` says where it is.
    Leave,
    Enter(Option<CgroupId>),
    /// It ended long ago.
    Forget,
}

/// What a range of a process's addresses maps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Area {
    pub mapping: MappingId,
    /// Where it started when it was mapped, and the place of that byte in the file.
    pub start: VirtAddr,
    pub file_offset: u64,
    pub build_id: Option<BuildId>,
    /// If it maps a file as code.
    pub file: Option<FileId>,
    pub writable: bool,
    pub executable: bool,
    pub shared: bool,
}

impl Area {
    /// The place in the file of the byte at `address`.
    pub fn offset_of(&self, address: VirtAddr) -> u64 {
        self.file_offset.wrapping_add(address.0.wrapping_sub(self.start.0))
    }
}

/// One page of a process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct MappedPage {
    /// The virtual address, with flags in place of the offset.
    word: u64,
    pub process: ProcessId,
    pub mapping: MappingId,
}

impl MappedPage {
    const FILE: u64 = 1;
    const TRACER: u64 = 2;
    const TAKEN_AWAY: u64 = 4;

    pub fn new(process: ProcessId, vaddr: VirtAddr, mapping: MappingId) -> Self {
        Self { word: page_start(vaddr.0), process, mapping }
    }

    pub fn of_file(self, is_file: bool) -> Self {
        Self { word: self.word | (u64::from(is_file) * Self::FILE), ..self }
    }

    pub fn of_tracer(self, is_tracer: bool) -> Self {
        Self { word: self.word | (u64::from(is_tracer) * Self::TRACER), ..self }
    }

    /// Only in the steps that end a hold: no thread of its process has unmapped it.
    pub fn taken_away(self, is_so: bool) -> Self {
        Self { word: self.word | (u64::from(is_so) * Self::TAKEN_AWAY), ..self }
    }

    pub fn is_taken_away(self) -> bool {
        self.word & Self::TAKEN_AWAY != 0
    }

    #[inline]
    pub fn vaddr(self) -> VirtAddr {
        VirtAddr(page_start(self.word))
    }

    #[inline]
    pub fn is_file(self) -> bool {
        self.word & Self::FILE != 0
    }

    #[inline]
    pub fn is_tracer(self) -> bool {
        self.word & Self::TRACER != 0
    }

    #[inline]
    pub fn is_same_page(self, other: Self) -> bool {
        (self.process, self.vaddr()) == (other.process, other.vaddr())
    }

    #[inline]
    pub fn plus(self, pages: u64) -> Self {
        Self { word: self.word.wrapping_add(pages << PAGE_SHIFT), ..self }
    }
}

/// The life of a page's hold on a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Step {
    /// The same as the next, but only if nothing else explains an access.
    MayPrepare,
    /// The kernel may be filling the frame for this page.
    Prepare,
    /// It has filled and mapped it.
    Fresh,
    /// The page may have the frame from now on.
    Claim,
    /// It surely has.
    Confirm,
    /// `Claim` and `Confirm` at once.
    Map,
    /// It may have given the frame up.
    Doubt,
    /// It surely has.
    Release,
    /// `Doubt` and `Release` at once.
    Unmap,
}

impl Step {
    /// What it adds to the counts of possible and of certain holds.
    pub fn counts(self) -> (i16, i16) {
        match self {
            Self::MayPrepare | Self::Prepare => (0, 0),
            Self::Fresh | Self::Map => (1, 1),
            Self::Claim => (1, 0),
            Self::Confirm => (0, 1),
            Self::Doubt => (0, -1),
            Self::Release => (-1, 0),
            Self::Unmap => (-1, -1),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum KernelUse {
    /// Since the boot.
    Fixed(NamedUse),
    /// Until it frees the frame.
    Taken(NamedUse),
    Tracer,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct NamedUse {
    /// Such as `[page cache]`.
    pub kind: MappingId,
    /// Such as `[page cache] /var/lib/db/data`, or the kind again.
    pub name: MappingId,
}

impl NamedUse {
    pub fn of(kind: MappingId) -> Self {
        Self { kind, name: kind }
    }
}

/// What a CPU may be running, apart from the kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Runner {
    /// No switch has been seen yet, or one was lost.
    Anyone,
    /// A process that is not followed. With pid 0, that or nothing.
    Unfollowed {
        pid: u32,
    },
    Thread(ProcessId, ThreadId),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Known<T> {
    #[default]
    Nothing,
    One(T),
    Several,
}

impl<T> Known<Known<T>> {
    pub fn flatten(self) -> Known<T> {
        match self {
            Self::Nothing => Known::Nothing,
            Self::One(known) => known,
            Self::Several => Known::Several,
        }
    }
}

impl<T: PartialEq> Known<T> {
    /// Takes in a further possibility.
    #[inline]
    pub fn add(&mut self, value: T) {
        match self {
            Self::Nothing => *self = Self::One(value),
            Self::One(known) if *known == value => {}
            _ => *self = Self::Several,
        }
    }

    #[inline]
    pub fn one(self) -> Option<T> {
        if let Self::One(value) = self { Some(value) } else { None }
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum Scope {
    Region(Known<(RegionId, NestId)>),
    Function(Known<FunctionId>),
}

/// An object hides those of lower layers that it lies in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) enum Layer {
    Mmap,
    Heap,
    Pool,
    Name,
}

impl Layer {
    pub const ALL: [Self; 4] = [Self::Mmap, Self::Heap, Self::Pool, Self::Name];
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Identity {
    pub object: ObjectId,
    pub site: Option<SiteId>,
    pub layer: Layer,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum ObjectChange {
    Begin {
        start: u64,
        end: u64,
        identity: Identity,
    },
    /// Ends this part of the object.
    End {
        start: u64,
        end: u64,
        object: ObjectId,
    },
    Inherit {
        parent: ProcessId,
    },
    /// Events about these addresses are being lost, so no object there is sure.
    BeginLoss {
        start: u64,
        end: u64,
    },
    /// Objects with a lower index may be gone from there, and others may have come unseen.
    EndLoss {
        start: u64,
        end: u64,
        first_sure: u64,
    },
    /// A new mapping of a file has replaced whatever was in doubt there.
    EndDoubt {
        start: u64,
        end: u64,
    },
}
