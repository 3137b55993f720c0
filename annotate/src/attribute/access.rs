//! One access, spelled out.

use hmtt_protocol::{BusRecord, Cycles, Op, PhysAddr, VirtAddr};

use super::owner::{Class, Made, Owner};
use crate::names::{
    CgroupId, FunctionId, MappingId, NestId, ObjectId, ProcessId, ProgramId, RegionId, SiteId,
    Source, ThreadId,
};
use crate::replay::{Activity, Moment, ObjectAnswer, Unsure};

/// One line crossing the bus, and all that is known about it. `None` means unknown or absent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access {
    pub record: BusRecord,
    /// How many stored bus records, markers included, come before this one.
    pub index: u64,
    pub class: Class,
    pub source: Source,
    pub unsure: Unsure,
    /// Whether it passes the filters.
    pub selected: bool,
    /// Set when the class is `Attributed`, and for `Tracer` where a process owns the page.
    pub process: Option<ProcessId>,
    /// As an [`Owner`] has them.
    pub mapping: Option<MappingId>,
    pub cgroup: Option<CgroupId>,
    pub program: Option<ProgramId>,
    pub may_be_another: bool,
    /// A write has a thread only in a process that never had a second one.
    pub thread: Option<ThreadId>,
    pub object: Option<ObjectId>,
    /// Known even where the object is not, if all the possible objects come from one site.
    pub site: Option<SiteId>,
    /// The thread's innermost region. Never set for a write, which is an eviction.
    pub region: Option<RegionId>,
    pub function: Option<FunctionId>,
    pub(super) kernel_name: Option<MappingId>,
    pub(super) nest: Option<NestId>,
    pub(super) vaddr: Option<VirtAddr>,
}

impl Access {
    /// With no index and no address.
    #[inline(always)]
    pub(super) fn new(
        record: BusRecord,
        owner: &Owner,
        object: ObjectAnswer,
        activity: &Activity,
    ) -> Self {
        let Moment { thread, region, nest, function, unsure } = match (owner.made, owner.process) {
            (Made::Now, Some(process)) => activity.moment(process),
            (Made::Otherwise(thread), _) => Moment { thread, ..Moment::default() },
            (Made::Now, None) => Moment::default(),
        };
        let has_unsure_address = owner.process.is_some() && owner.has_candidates;
        Self {
            record,
            index: 0,
            class: owner.class,
            source: owner.source,
            unsure: (unsure.with(Unsure::OBJECT, object.is_unsure))
                .with(Unsure::ADDRESS, has_unsure_address),
            selected: true,
            process: owner.process,
            mapping: owner.mapping,
            cgroup: owner.cgroup,
            program: owner.program,
            may_be_another: owner.may_be_another,
            kernel_name: owner.kernel_name,
            thread,
            object: object.object,
            site: object.site,
            region,
            function,
            nest,
            vaddr: None,
        }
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

    /// The start of the line.
    #[inline]
    pub fn vaddr(&self) -> Option<VirtAddr> {
        self.vaddr
    }
}

/// A page that an access may have gone to, where there are several.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Candidate {
    pub process: ProcessId,
    pub vaddr: VirtAddr,
    pub mapping: MappingId,
}
