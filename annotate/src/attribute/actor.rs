//! Who made an access, which is not always whose memory it went to.

use hmtt_protocol::Op;

use super::access::Access;
use super::owner::Class;
use crate::compile::Runner;
use crate::names::{Catalogue, FunctionId, ProcessId, RegionId, Source, ThreadId};
use crate::replay::{Unsure, View};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Party {
    Process,
    /// The rest of the actor says whom it was at work for, as far as that is known.
    Kernel,
    Device,
    Unknown,
}

impl Party {
    pub fn name(self) -> &'static str {
        match self {
            Self::Process => "process",
            Self::Kernel => "kernel",
            Self::Device => "device",
            Self::Unknown => "unknown",
        }
    }
}

/// `None` means absent, unless `unsure` has that field.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Actor {
    pub party: Party,
    /// Known even for a process that is not followed.
    pub pid: Option<u32>,
    pub process: Option<ProcessId>,
    pub thread: Option<ThreadId>,
    pub region: Option<RegionId>,
    pub function: Option<FunctionId>,
    pub device: Option<u32>,
    pub unsure: Unsure,
}

impl Actor {
    pub fn new(party: Party) -> Self {
        Self {
            party,
            pid: None,
            process: None,
            thread: None,
            region: None,
            function: None,
            device: None,
            unsure: Unsure::default(),
        }
    }

    fn of_process(party: Party, process: ProcessId, catalogue: &Catalogue) -> Self {
        Self {
            pid: Some(catalogue.process(process).pid),
            process: Some(process),
            ..Self::new(party)
        }
    }

    /// What two possible actors have in common.
    pub(super) fn or(self, other: Self) -> Self {
        fn shared<T: PartialEq>(one: Option<T>, other: Option<T>) -> Option<T> {
            if one == other { one } else { None }
        }
        let is_unsure = |field: fn(Unsure) -> bool| field(self.unsure) || field(other.unsure);
        Self {
            party: if self.party == other.party { self.party } else { Party::Unknown },
            pid: shared(self.pid, other.pid),
            process: shared(self.process, other.process),
            thread: shared(self.thread, other.thread),
            region: shared(self.region, other.region),
            function: shared(self.function, other.function),
            device: shared(self.device, other.device),
            unsure: Unsure::default()
                .with(Unsure::THREAD, is_unsure(Unsure::thread) || self.thread != other.thread)
                .with(Unsure::REGION, is_unsure(Unsure::region) || self.region != other.region)
                .with(
                    Unsure::FUNCTION,
                    is_unsure(Unsure::function) || self.function != other.function,
                ),
        }
    }
}

/// Calls `found` for each who could have made the access, which is at least one. `owners` are the
/// processes whose memory it may have gone to.
///
/// A device makes the transfers to its buffers. A process makes the accesses to its own memory,
/// except for reads while it is on no CPU, and those known to be `in_kernel`. The kernel makes the rest.
pub(super) fn each(
    (access, in_kernel): (&Access, bool),
    owners: impl Iterator<Item = ProcessId> + Clone,
    (view, catalogue): (View, &Catalogue),
    mut found: impl FnMut(Actor),
) {
    if matches!(access.source, Source::Dma | Source::CpuOrDevice) {
        let is_dma = access.source == Source::Dma;
        for buffer in view.buffers_at(access.paddr()) {
            if if is_dma { buffer.is_transfer(access.op()) } else { buffer.is_coherent } {
                found(Actor { device: Some(buffer.device), ..Actor::new(Party::Device) });
            }
        }
    }
    let is_read = access.op() == Op::Read;
    let may_run = |owner: ProcessId| {
        view.0.activity.suspects().any(|runner| match runner {
            Runner::Thread(process, _) => process == owner,
            other => other == Runner::Anyone,
        })
    };
    let is_by_owner = !in_kernel && owners.clone().any(|owner| !is_read || may_run(owner));
    // Hooks and programs write to the daemon's rings, and fetch the lines first, maybe on another CPU.
    let may_be_writer = || !is_read || is_by_owner && view.0.activity.suspects().nth(1).is_some();
    match (access.source, access.class, access.process) {
        (Source::Dma, ..) => {}
        (Source::Preparation | Source::PageWalk, ..) => kernel(is_read, view, catalogue, found),
        (_, Class::Unknown, _) => found(Actor::new(Party::Unknown)),
        (_, Class::Tracer, None) if !in_kernel && may_be_writer() => {
            found(Actor::new(Party::Unknown))
        }
        _ if !is_by_owner => kernel(is_read, view, catalogue, found),
        (.., Some(process)) => found(Actor {
            thread: access.thread,
            region: access.region,
            function: access.function,
            unsure: Unsure::default()
                .with(Unsure::THREAD, access.thread.is_none())
                .with(Unsure::REGION, access.unsure.region())
                .with(Unsure::FUNCTION, access.unsure.function()),
            ..Actor::of_process(Party::Process, process, catalogue)
        }),
        (.., None) => {
            let fields = [Unsure::THREAD, Unsure::REGION, Unsure::FUNCTION];
            let unsure = fields.into_iter().fold(Unsure::default(), |all, it| all.with(it, true));
            for owner in owners {
                found(Actor { unsure, ..Actor::of_process(Party::Process, owner, catalogue) });
            }
        }
    }
}

/// A write is an eviction, so what runs at that moment says nothing about it.
fn kernel(is_read: bool, view: View, catalogue: &Catalogue, mut found: impl FnMut(Actor)) {
    let (plain, mut has_found) = (Actor::new(Party::Kernel), false);
    for runner in view.0.activity.suspects().filter(|_| is_read) {
        found(match runner {
            Runner::Thread(process, thread) => Actor {
                thread: Some(thread),
                ..Actor::of_process(Party::Kernel, process, catalogue)
            },
            Runner::Unfollowed { pid: 0 } => continue,
            Runner::Unfollowed { pid } => Actor { pid: Some(pid), ..plain },
            Runner::Anyone => Actor { unsure: plain.unsure.with(Unsure::THREAD, true), ..plain },
        });
        has_found = true;
    }
    if !has_found {
        found(plain);
    }
}
