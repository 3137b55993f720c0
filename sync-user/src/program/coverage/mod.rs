//! Finds the processes whose objects the shim misses, from what the kernel hooks see of them.

mod cause;
mod files;
mod process;

use hmtt_protocol::event::{
    Allocator, Birth, Body, Event, EventSink, KernelEvent, LossScope, Origin, ProgramEvent,
    SinkError,
};
use hmtt_protocol::{Nanos, SpaceId};
use rustc_hash::{FxHashMap, FxHashSet};

use files::Files;
use process::Process;

/// A process that goes on is judged this often, so that nobody waits for hours in vain.
const PERIOD_NS: u64 = 1_000_000_000;
const MAX_WARNINGS: usize = 10;

/// Adds an `Unfollowed` event for each such process on the way to `sink`, and warns of it.
pub struct Coverage {
    sink: Box<dyn EventSink>,
    /// The command and its descendants.
    processes: FxHashMap<SpaceId, Process>,
    /// The latest address space of every process that the hooks follow.
    spaces: FxHashMap<u32, SpaceId>,
    is_whole_system: bool,
    files: Files,
    /// Whose object came last, to spare the next ones a look-up.
    last_object: Option<(u32, Allocator)>,
    now: Nanos,
    next_judgement: Nanos,
    warnings: FxHashSet<(String, String)>,
}

impl Coverage {
    /// `sink` as it is, unless the shim has been preloaded.
    pub fn around(sink: Box<dyn EventSink>, has_shim: bool) -> Box<dyn EventSink> {
        if !has_shim {
            return sink;
        }
        Box::new(Self {
            sink,
            processes: FxHashMap::default(),
            spaces: FxHashMap::default(),
            is_whole_system: false,
            files: Files::default(),
            last_object: None,
            now: Nanos(0),
            next_judgement: Nanos(0),
            warnings: FxHashSet::default(),
        })
    }

    #[inline(always)]
    fn is_news(&self, event: &Event) -> bool {
        match event.body {
            Body::Program(ProgramEvent::Alloc { allocator, .. }) => {
                self.last_object != Some((event.pid, allocator))
            }
            Body::Kernel(_) => true,
            _ => false,
        }
    }

    /// Returns the events that belong before this one.
    fn observe(&mut self, event: &Event) -> Vec<Event> {
        match &event.body {
            &Body::Program(ProgramEvent::Alloc { allocator, .. }) => {
                self.last_object = Some((event.pid, allocator));
                let space = self.spaces.get(&event.pid);
                if let Some(process) = space.and_then(|space| self.processes.get_mut(space)) {
                    process.note_object(allocator);
                }
            }
            Body::Kernel(kernel) => return self.observe_kernel(event, kernel),
            _ => {}
        }
        Vec::new()
    }

    fn observe_kernel(&mut self, event: &Event, kernel: &KernelEvent) -> Vec<Event> {
        let mut update = |space: &SpaceId, change: &mut dyn FnMut(&mut Process)| {
            self.processes.get_mut(space).map(change);
        };
        match kernel {
            KernelEvent::Session(session) => self.is_whole_system = session.whole_system,
            KernelEvent::ProcessStart { space, parent, name, cause, tracer } => {
                let parent = self.spaces.get(parent);
                let process = match cause {
                    _ if *tracer => None,
                    Birth::Fork => parent.and_then(|it| self.processes.get(it)).cloned(),
                    // The parent of the kernel's own helpers is no process.
                    Birth::Exec => {
                        (parent.is_some() || !self.is_whole_system).then(Process::default)
                    }
                    Birth::Existing => None,
                };
                self.processes.extend(process.map(|it| (*space, it.started(event, name))));
                self.spaces.insert(event.pid, *space);
                self.last_object = None;
            }
            KernelEvent::Name { space, name } if event.tid == event.pid => {
                update(space, &mut |process| process.name.clone_from(name));
            }
            KernelEvent::Mapping { space, vaddr, size, mapping } => update(space, &mut |process| {
                process.note_mapping(vaddr.0, *size, mapping, &mut self.files);
            }),
            KernelEvent::Map { space, vaddr, size, origin, .. } if *origin != Origin::File => {
                update(space, &mut |process| process.note_written(vaddr.0..vaddr.0 + size));
            }
            KernelEvent::Loss { space: Some(space), .. } => {
                update(space, &mut |process| process.has_gaps = true);
            }
            KernelEvent::Loss { scope: LossScope::Memory, .. } => {
                self.processes.values_mut().for_each(|process| process.has_gaps = true);
            }
            KernelEvent::Snapshot { space } => {
                update(space, &mut |process| process.has_gaps = false)
            }
            KernelEvent::ProcessEnd { space } => {
                if self.spaces.get(&event.pid) == Some(space) {
                    self.spaces.remove(&event.pid);
                }
                let process = self.processes.remove(space);
                return process.map_or(Vec::new(), |mut process| process.judge(event.time));
            }
            KernelEvent::Clock if event.time >= self.next_judgement => {
                self.next_judgement = Nanos(event.time.0 + PERIOD_NS);
                return self
                    .judge_those_since(Nanos(event.time.0.saturating_sub(PERIOD_NS)), event.time);
            }
            _ => {}
        }
        Vec::new()
    }

    fn judge_those_since(&mut self, started_by: Nanos, now: Nanos) -> Vec<Event> {
        let processes = self.processes.values_mut().filter(|process| process.start <= started_by);
        processes.flat_map(|process| process.judge(now)).collect()
    }

    fn report(&mut self, mut verdicts: Vec<Event>) -> Result<(), SinkError> {
        for event in &verdicts {
            if let Body::Kernel(KernelEvent::Unfollowed(why)) = &event.body
                && self.warnings.len() <= MAX_WARNINGS
                && self.warnings.insert((why.name.clone(), why.cause.clone()))
            {
                if self.warnings.len() > MAX_WARNINGS {
                    log::warn!("more processes are not fully followed, which `hmtt info` lists");
                } else {
                    let (name, cause, remedy) = (&why.name, &why.cause, &why.remedy);
                    log::warn!(
                        "{name} (pid {}) is not fully followed: {cause}; {remedy}",
                        event.pid
                    );
                }
            }
        }
        if verdicts.is_empty() { Ok(()) } else { self.sink.send(&mut verdicts) }
    }
}

impl EventSink for Coverage {
    fn send(&mut self, events: &mut [Event]) -> Result<(), SinkError> {
        self.now = events.last().map_or(self.now, |event| event.time);
        let mut sent = 0;
        for index in 0..events.len() {
            if !self.is_news(&events[index]) {
                continue;
            }
            let verdicts = self.observe(&events[index]);
            if !verdicts.is_empty() {
                if sent < index {
                    self.sink.send(&mut events[sent..index])?;
                }
                sent = index;
                self.report(verdicts)?;
            }
        }
        self.sink.send(&mut events[sent..])
    }

    fn finish(&mut self) -> Result<(), SinkError> {
        let verdicts = self.judge_those_since(self.now, self.now);
        self.report(verdicts)?;
        self.sink.finish()
    }
}
