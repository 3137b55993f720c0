//! Who could have made an access. The annotator names a line's owner, which is not always the same.

use std::collections::BTreeMap;

use hmtt_annotate::{
    Access, Batch, Catalogue, Class, FunctionId, Placed, ProcessId, RegionId, Source, ThreadId,
};
use hmtt_protocol::Op;
use hmtt_protocol::event::{Body, KernelEvent};

use crate::rules::Who;
use crate::{Party, Suspect};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Actor {
    pub party: Party,
    /// Known even for a process that is not followed.
    pub pid: Option<u32>,
    pub process: Option<ProcessId>,
    pub device: Option<u32>,
    thread: Fact<ThreadId>,
    region: Fact<RegionId>,
    function: Fact<FunctionId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Fact<T> {
    Is(T),
    Absent,
    Unsure,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Answer {
    No,
    Maybe,
    Yes,
}

impl From<bool> for Answer {
    fn from(yes: bool) -> Self {
        if yes { Self::Yes } else { Self::No }
    }
}

impl<T> Fact<T> {
    fn new(known: Option<T>, unsure: bool) -> Self {
        known.map_or(if unsure { Self::Unsure } else { Self::Absent }, Self::Is)
    }

    fn known(self) -> Option<T> {
        if let Self::Is(value) = self { Some(value) } else { None }
    }

    fn satisfies(self, test: impl FnOnce(T) -> bool) -> Answer {
        match self {
            Self::Is(value) => test(value).into(),
            Self::Absent => Answer::No,
            Self::Unsure => Answer::Maybe,
        }
    }
}

impl Actor {
    pub fn new(party: Party) -> Self {
        let (thread, region, function) = (Fact::Absent, Fact::Absent, Fact::Absent);
        Self { party, pid: None, process: None, device: None, thread, region, function }
    }

    pub fn device(device: u32) -> Self {
        Self { device: Some(device), ..Self::new(Party::Device) }
    }

    fn process(id: ProcessId, catalogue: &Catalogue) -> Self {
        let (pid, process) = (Some(catalogue.process(id).pid), Some(id));
        let (thread, region, function) = (Fact::Unsure, Fact::Unsure, Fact::Unsure);
        Self { party: Party::Process, pid, process, device: None, thread, region, function }
    }

    pub fn is(&self, who: &Who, is_owner: bool, catalogue: &Catalogue) -> Answer {
        match who {
            Who::Anyone => Answer::Yes,
            _ if self.party == Party::Unknown => Answer::Maybe,
            Who::Owner => is_owner.into(),
            Who::Kernel => (self.party == Party::Kernel).into(),
            Who::Device => (self.party == Party::Device).into(),
            Who::Pid(pid) => (self.pid == Some(*pid)).into(),
            Who::Process(name) => Fact::new(self.process, self.pid.is_some())
                .satisfies(|id| catalogue.process(id).name == *name),
            Who::Thread(name) => self.thread.satisfies(|id| catalogue.thread(id).name == *name),
            Who::Region(name) => self.region.satisfies(|id| catalogue.region(id) == name),
            Who::Function(name) => self.function.satisfies(|id| catalogue.function(id) == name),
        }
    }

    pub fn suspect(&self, catalogue: &Catalogue) -> Suspect {
        let process = self.process.map(|id| catalogue.process(id).name.as_str());
        let thread = self.thread.known().map(|id| catalogue.thread(id));
        Suspect {
            party: self.party,
            name: process.or(self.device.and_then(|id| catalogue.device(id))).map(String::from),
            pid: self.pid,
            tid: thread.map(|thread| thread.tid),
            thread: thread.map(|thread| thread.name.clone()),
            region: self.region.known().map(|id| catalogue.region(id).into()),
            function: self.function.known().map(|id| catalogue.function(id).into()),
        }
    }
}

/// What each CPU runs, as the kernel acting for it.
#[derive(Default)]
pub(crate) struct Cpus(BTreeMap<u16, Actor>);

impl Cpus {
    pub fn event(&mut self, placed: &Placed) {
        match placed.event.body {
            Body::Kernel(KernelEvent::Switch { cpu, space }) => {
                let actor = Actor {
                    pid: Some(placed.event.pid).filter(|pid| *pid != 0),
                    process: space.and(placed.process),
                    thread: Fact::new(space.and(placed.thread), false),
                    ..Actor::new(Party::Kernel)
                };
                self.0.insert(cpu, actor);
            }
            Body::Kernel(KernelEvent::Loss { space: None, .. }) => self.0.clear(),
            _ => {}
        }
    }

    /// Replaces `actors` with one or more.
    pub fn actors(&self, access: &Access, batch: &Batch, actors: &mut Vec<Actor>) {
        actors.clear();
        if matches!(access.source, Source::Dma | Source::CpuOrDevice) {
            actors.push(Actor::new(Party::Device));
        }
        let candidates = batch.candidates(access);
        let owners = access.process.into_iter().chain(candidates.map(|one| one.process));
        let is_read = access.op() == Op::Read;
        match (access.source, access.class) {
            (Source::Dma, _) => {}
            (Source::Preparation | Source::PageWalk, _) | (_, Class::Kernel) => {
                self.kernel(is_read, actors);
            }
            (_, Class::Unknown) => actors.push(Actor::new(Party::Unknown)),
            _ if owners.clone().next().is_none() => self.kernel(is_read, actors),
            _ if is_read && self.runs_none_of(owners.clone(), batch.catalogue) => {
                self.kernel(is_read, actors);
            }
            _ => match access.process {
                Some(process) => actors.push(Actor {
                    thread: Fact::new(access.thread, true),
                    region: Fact::new(access.region, access.unsure.region()),
                    function: Fact::new(access.function, access.unsure.function()),
                    ..Actor::process(process, batch.catalogue)
                }),
                None => actors.extend(owners.map(|id| Actor::process(id, batch.catalogue))),
            },
        }
        actors.dedup();
    }

    fn runs_none_of(&self, mut owners: impl Iterator<Item = ProcessId>, names: &Catalogue) -> bool {
        let all_known = names.session().is_some_and(|on| self.0.len() >= on.cpus.max(1).into());
        all_known && owners.all(|id| self.0.values().all(|running| running.process != Some(id)))
    }

    /// A write is an eviction, so what runs at that moment says nothing about it.
    fn kernel(&self, is_read: bool, actors: &mut Vec<Actor>) {
        let before = actors.len();
        actors.extend(self.0.values().filter(|running| is_read && running.pid.is_some()));
        if actors.len() == before {
            actors.push(Actor::new(Party::Kernel));
        }
    }
}
