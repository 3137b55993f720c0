//! The rows that accesses fall into.

use hmtt_protocol::VirtAddr;

use super::files::Place;
use super::ids::{
    CgroupId, FunctionId, MappingId, ObjectId, ProcessId, ProgramId, RegionId, SiteId, TermId,
    ThreadId, VariableId,
};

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

/// One row of a report. Every access has exactly one for each [`Key`](crate::Key).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Group {
    Process(ProcessId),
    Thread(ThreadId),
    /// By object or site, what lies in no object is grouped by its mapping.
    Mapping(MappingId),
    Object(ObjectId),
    /// By object: one of several objects from this site.
    SomeObject(ProcessId, SiteId),
    Site(ProcessId, SiteId),
    Region(ProcessId, RegionId),
    Function(ProcessId, FunctionId),
    Page(ProcessId, VirtAddr),
    Source(Option<ProcessId>, Source),
    Cgroup(CgroupId),
    Preparation(ProcessId),
    /// Writes, which belong to no thread, region or function.
    Evictions(ProcessId),
    /// The process is known, and there are several answers for the key.
    Unsure(ProcessId),
    /// The process is known, and was in no region or function, or on no CPU.
    Outside(ProcessId),
    /// By line, symbol or field, and by several keys.
    Term {
        process: Option<ProcessId>,
        term: TermId,
        is_unsure: bool,
    },
    Program(ProgramId),
    /// One of several processes made the access, and all have this in common. The mapping is the first of its name.
    SharedMapping(MappingId),
    SharedSite(SiteId),
    /// By object: each has one of its own from this site.
    SomeSharedObject(SiteId),
    /// A kind of its memory, or by object and site a name.
    Kernel(MappingId),
    KernelVariable(VariableId),
    Ambiguous,
    Tracer,
    Unknown,
}

impl Group {
    /// Whether the row stands for several possible answers, or for none.
    pub fn is_unsure(self) -> bool {
        matches!(
            self,
            Self::SomeObject(..)
                | Self::SomeSharedObject(_)
                | Self::Unsure(_)
                | Self::Ambiguous
                | Self::Unknown
                | Self::Term { is_unsure: true, .. }
        )
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) enum Term {
    Text(String),
    Place(Place),
    /// One for each key.
    Joined(Vec<Group>),
}
