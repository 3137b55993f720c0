//! Whose memory an access went to, apart from its address and its object.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::compile::MappedPage;
use crate::names::{CgroupId, MappingId, OwnerId, ProcessId, ProgramId, Source, ThreadId};

/// Those that an access may have gone to.
pub(super) type Pages = SmallVec<[MappedPage; 4]>;

/// How sure we are of the owner. Each access counts in exactly one of these.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Class {
    /// One process. Its address is known too, unless the access says that it is unsure.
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

/// Where an access gets its thread, region and function from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Made {
    /// By the process as it runs now.
    Now,
    /// At some time before, or not by the process. Only a process with one thread has a thread then.
    Otherwise(Option<ThreadId>),
}

/// Where an access gets its object from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum ObjectSource {
    Nowhere,
    /// The page, and for a write-back also what lay on the frame before.
    Page,
    /// The page has given up the frame.
    FormerPage,
    Candidates,
}

/// What many accesses share.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Owner {
    pub class: Class,
    pub source: Source,
    /// Set when the class is `Attributed`, and for `Tracer` where a process owns the page.
    pub process: Option<ProcessId>,
    /// For the class `Kernel`, the kind of kernel memory. For `Ambiguous`, one whose name all candidates share.
    pub mapping: Option<MappingId>,
    /// That of the process, or the one that all the candidates share.
    pub cgroup: Option<CgroupId>,
    pub program: Option<ProgramId>,
    /// Beside the candidates, it may have been the kernel, or a process that is not followed.
    pub may_be_another: bool,
    /// For the class `Kernel`: what the memory is, as `[slab] dentry`, and whether variables lie in the frame.
    pub(super) kernel_name: Option<MappingId>,
    pub(super) has_variables: bool,
    /// Several pages may be meant, so each access has its own candidates.
    pub has_candidates: bool,
    pub(super) made: Made,
    pub(super) objects: ObjectSource,
}

impl Owner {
    pub(super) const UNKNOWN: Self = Self {
        class: Class::Unknown,
        source: Source::Cpu,
        process: None,
        mapping: None,
        cgroup: None,
        program: None,
        may_be_another: false,
        kernel_name: None,
        has_variables: false,
        has_candidates: false,
        made: Made::Otherwise(None),
        objects: ObjectSource::Nowhere,
    };

    pub(super) fn of(page: MappedPage, made: Made) -> Self {
        let (class, objects) = match page.is_tracer() {
            true => (Class::Tracer, ObjectSource::Nowhere),
            false => (Class::Attributed, ObjectSource::Page),
        };
        let (process, mapping) = (Some(page.process), Some(page.mapping));
        Self { class, process, mapping, made, objects, ..Self::UNKNOWN }
    }

    #[inline]
    pub fn has_address(&self) -> bool {
        self.process.is_some() && !self.has_candidates
    }
}

/// The owners that one thread of a pass has met.
#[derive(Default)]
pub(super) struct Owners {
    pub list: Vec<Owner>,
    ids: FxHashMap<Owner, OwnerId>,
}

impl Owners {
    pub fn id(&mut self, owner: Owner) -> OwnerId {
        *self.ids.entry(owner).or_insert_with(|| {
            self.list.push(owner);
            OwnerId::from_index(self.list.len() - 1)
        })
    }
}
