//! What the annotator hands out.

use hmtt_protocol::event::Event;
use hmtt_protocol::{BusRecord, Cycles, Op, PhysAddr, VirtAddr};
use serde::{Deserialize, Serialize};

use crate::ids::NestId;
use crate::{FunctionId, MappingId, ObjectId, ProcessId, RegionId, SiteId, ThreadId};

/// One line crossing the bus, and all that is known about it. `None` means unknown or absent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access {
    pub record: BusRecord,
    /// How many stored bus records, markers included, come before this one.
    pub index: u64,
    pub class: Class,
    pub source: Source,
    pub frame: FrameUse,
    pub unsure: Unsure,
    /// Whether it passes the pid and region filters. See [`Needs`](crate::Needs).
    pub selected: bool,
    /// Set when the class is `Attributed`, and for `Tracer` where a process owns the page.
    pub process: Option<ProcessId>,
    /// The start of the line. Meaningful only with a `process`: see [`Access::vaddr`].
    pub(crate) line: VirtAddr,
    /// For the class `Kernel`, the kind of kernel memory.
    pub mapping: Option<MappingId>,
    /// A write has a thread only in a process that never had a second one.
    pub thread: Option<ThreadId>,
    pub object: Option<ObjectId>,
    /// Known even where the object is not, if all the possible objects come from one site.
    pub site: Option<SiteId>,
    /// The thread's innermost region. Never set for a write, which is an eviction.
    pub region: Option<RegionId>,
    pub function: Option<FunctionId>,
    pub(crate) nest: Option<NestId>,
    /// Where the candidates start in the batch's list, and how many there are.
    pub(crate) candidates: (u32, u32),
}

impl Access {
    pub(crate) const UNKNOWN: Self = Self {
        record: BusRecord { cycle: Cycles(0), word: 0 },
        index: 0,
        class: Class::Unknown,
        source: Source::Cpu,
        frame: FrameUse::Unowned,
        unsure: Unsure(0),
        selected: true,
        process: None,
        line: VirtAddr(0),
        mapping: None,
        thread: None,
        object: None,
        site: None,
        region: None,
        function: None,
        nest: None,
        candidates: (0, 0),
    };

    #[inline]
    pub(crate) fn candidates_in<'a>(&self, list: &'a [Candidate]) -> &'a [Candidate] {
        let (start, count) = self.candidates;
        &list[start as usize..][..count as usize]
    }

    /// Whether the two verdicts on one frame can share a [`crate::Burst`].
    #[inline(always)]
    pub(crate) fn has_owner_of(&self, other: &Self) -> bool {
        let owner = |it: &Self| {
            let place = (it.process, it.line, it.mapping, it.object, it.site, it.unsure.object());
            (it.class, it.source, it.frame, place)
        };
        owner(self) == owner(other)
    }

    #[inline]
    pub fn cycle(&self) -> Cycles {
        self.record.cycle
    }

    #[inline]
    pub fn op(&self) -> Op {
        self.record.op()
    }

    #[inline]
    pub fn paddr(&self) -> PhysAddr {
        self.record.address()
    }

    #[inline]
    pub fn vaddr(&self) -> Option<VirtAddr> {
        self.process.map(|_| self.line)
    }
}

/// How sure we are of the owner. Each access counts in exactly one of these.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Class {
    Attributed,
    /// See [`crate::Batch::candidates`]. With one candidate, the other possibility is the kernel, or a
    /// process that is not followed.
    Ambiguous,
    Kernel,
    /// Our own daemon, buffers and maps, which analyses leave out.
    Tracer,
    Unknown,
}

impl Class {
    pub fn name(self) -> &'static str {
        match self {
            Self::Attributed => "attributed",
            Self::Ambiguous => "ambiguous",
            Self::Kernel => "kernel",
            Self::Tracer => "tracer",
            Self::Unknown => "unknown",
        }
    }
}

/// Who asked for the line. The bus names no requester, so all but `Cpu` are inferred.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Source {
    Cpu,
    /// The kernel zeroes or fills a frame for the process that is about to get it.
    Preparation,
    /// A read of a page table.
    PageWalk,
    Dma,
    CpuOrDevice,
}

impl Source {
    pub fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Preparation => "preparation",
            Self::PageWalk => "page walk",
            Self::Dma => "dma",
            Self::CpuOrDevice => "cpu or device",
        }
    }
}

/// How hard the frame makes attribution.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FrameUse {
    /// No process maps it, and none did lately.
    Unowned,
    Private,
    /// Mapped more than once.
    Shared,
    /// Another owner gave it up in the last 100 ms.
    Reused,
}

/// Which fields are `None` because there were several possible answers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unsure(pub(crate) u8);

impl Unsure {
    pub(crate) const THREAD: u8 = 1;
    pub(crate) const OBJECT: u8 = 2;
    pub(crate) const REGION: u8 = 4;
    pub(crate) const FUNCTION: u8 = 8;

    #[inline]
    pub fn thread(self) -> bool {
        self.0 & Self::THREAD != 0
    }

    #[inline]
    pub fn object(self) -> bool {
        self.0 & Self::OBJECT != 0
    }

    #[inline]
    pub fn region(self) -> bool {
        self.0 & Self::REGION != 0
    }

    #[inline]
    pub fn function(self) -> bool {
        self.0 & Self::FUNCTION != 0
    }
}

/// A possible owner of an ambiguous access.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Candidate {
    pub process: ProcessId,
    pub vaddr: VirtAddr,
    pub mapping: MappingId,
}

/// An event on bus time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Placed {
    pub event: Event,
    /// When it was noted: its marker's cycle, or else the clock's estimate. Never decreases.
    pub cycle: Cycles,
    /// The change happened between these two.
    pub earliest: Cycles,
    pub latest: Cycles,
    /// The index of its marker among the bus records, if the card saw one.
    pub marker: Option<u64>,
    pub process: Option<ProcessId>,
    pub thread: Option<ThreadId>,
    /// The object that an `Alloc` or `NameRange` begins, or that a `Free` ends.
    pub object: Option<ObjectId>,
}

impl Placed {
    #[inline]
    pub(crate) fn precedes(&self, access: &Access) -> bool {
        (self.cycle, self.marker.unwrap_or(0)) <= (access.cycle(), access.index)
    }
}
