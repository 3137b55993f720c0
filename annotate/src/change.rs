//! Events, reduced to what they do to the engine's state.
//!
//! An event happens somewhere in an interval, so it becomes two changes: at the start the new state
//! becomes possible, and at the end the old one stops being so. Intervals overlap, so changes are
//! counts that go up and down, and give the same state in whatever order they meet.

use hmtt_protocol::event::{DmaAction, DmaDirection};
use hmtt_protocol::{PAGE_SHIFT, PAGE_SIZE, VirtAddr};
use serde::{Deserialize, Serialize};

use crate::ids::NestId;
use crate::{FunctionId, MappingId, ObjectId, ProcessId, RegionId, SiteId, ThreadId};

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
    /// Some of those that follow the one that `peek` gave.
    fn coming(&self) -> &[Timed];
}

impl Changes for &[Timed] {
    fn peek(&mut self) -> Option<&Timed> {
        self.first()
    }

    fn skip(&mut self) {
        self.split_off_first();
    }

    fn coming(&self) -> &[Timed] {
        self
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum Change {
    /// `noted` is the cycle of the event.
    Hold {
        owner: Owner,
        frame: u64,
        pages: u32,
        step: Step,
        noted: u64,
    },
    /// The mapping can write to the page cache.
    Writable(MappingId),
    Purpose {
        frame: u64,
        end: u64,
        purpose: Option<KernelUse>,
    },
    TableFreed {
        frame: u64,
    },
    Dma {
        action: DmaAction,
        device: u32,
        direction: DmaDirection,
        start: u64,
        end: u64,
    },
    Run {
        who: Who,
        count: i32,
    },
    /// Events of the process, or with `None` of anything, are missing.
    Blind {
        process: Option<ProcessId>,
        count: i32,
    },
    /// The process is older than the capture, and its pages are still being listed.
    Unlisted {
        process: ProcessId,
        count: i32,
    },
    WholeSystem,
    /// The thread may have left its region or function.
    Waver {
        process: ProcessId,
        thread: ThreadId,
        scope: Scope,
    },
    /// Ends a `Waver`.
    Enter {
        process: ProcessId,
        thread: ThreadId,
        scope: Scope,
    },
    Object {
        process: ProcessId,
        change: ObjectChange,
    },
    End(ProcessId),
}

/// One page of a process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Owner {
    /// The virtual address, with flags in place of the offset.
    word: u64,
    pub process: ProcessId,
    pub mapping: MappingId,
}

impl Owner {
    const FILE: u64 = 1;
    const TRACER: u64 = 2;

    pub fn new(
        process: ProcessId,
        vaddr: u64,
        mapping: MappingId,
        file: bool,
        tracer: bool,
    ) -> Self {
        let flags = (u64::from(file) * Self::FILE) | (u64::from(tracer) * Self::TRACER);
        Self { word: vaddr & !(PAGE_SIZE - 1) | flags, process, mapping }
    }

    #[inline]
    pub fn vaddr(self) -> VirtAddr {
        VirtAddr(self.word & !(PAGE_SIZE - 1))
    }

    #[inline]
    pub fn page(self) -> u64 {
        self.word >> PAGE_SHIFT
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
        (self.process, self.page()) == (other.process, other.page())
    }

    #[inline]
    pub fn plus(self, pages: u64) -> Self {
        Self { word: self.word.wrapping_add(pages << PAGE_SHIFT), ..self }
    }
}

/// The life of a page's hold on a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Step {
    /// The kernel may be filling the frame for this owner.
    Prepare,
    /// It has filled and mapped it.
    Fresh,
    Claim,
    Confirm,
    /// `Claim` and `Confirm` at once.
    Map,
    Doubt,
    Release,
    /// `Doubt` and `Release` at once.
    Unmap,
}

impl Step {
    /// What it adds to the counts of possible and of certain holds.
    pub fn counts(self) -> (i32, i32) {
        match self {
            Self::Prepare => (0, 0),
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
    Kind(MappingId),
    Tracer,
}

/// What a CPU may be running, apart from the kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Who {
    Anyone,
    /// A process that is not followed.
    Stranger,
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
    /// Objects with a lower index may be gone, and others may have come unseen.
    TrustFrom(u64),
}
