//! Turns placed events into changes, and names what they speak of.

mod memory;
mod program;

use std::io;

use hmtt_protocol::event::{Birth, Body, Event, KernelEvent, Session};
use hmtt_protocol::{Cycles, SpaceId};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::align::{Place, Ties};
use crate::change::{Change, ObjectChange, Timed, Who};
use crate::range_map::RangeMap;
use crate::{Catalogue, MappingId, ObjectId, Placed, Process, ProcessId, Thread, ThreadId};
pub(crate) use memory::MAX_LOOK_AHEAD;
use program::{Heap, Numbering, Scopes};

/// What a [`Placed`] adds to its event.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Placement {
    pub place: Place,
    process: Option<ProcessId>,
    thread: Option<ThreadId>,
    object: Option<ObjectId>,
}

impl Placement {
    pub fn of(self, event: Event) -> Placed {
        let Self { place, process, thread, object } = self;
        let [cycle, earliest, latest] = [place.cycle, place.earliest, place.latest].map(Cycles);
        Placed { event, cycle, earliest, latest, marker: place.marker, process, thread, object }
    }
}

/// An event's interval, in the unit of [`Timed::at`].
#[derive(Clone, Copy, Default)]
struct When {
    earliest: u64,
    best: u64,
    latest: u64,
    cycle: u64,
}

#[derive(Default)]
struct Live {
    /// With whether each is the tracer's.
    mappings: RangeMap<(MappingId, bool)>,
    mapping_ids: FxHashMap<String, MappingId>,
    anonymous: Option<MappingId>,
    threads: FxHashMap<u32, (ThreadId, Scopes)>,
    heap: Heap,
    is_blind: bool,
    /// The daemon does not know of events lost to damage, so no snapshot makes up for them.
    stays_blind: bool,
    is_unlisted: bool,
    is_unfollowed: bool,
}

pub(crate) struct Compiler {
    pub catalogue: Catalogue,
    pub lost_events: u64,
    pub unfollowed_processes: u64,
    /// In the order in which they were made, until `take` sorts them.
    pending: Vec<Timed>,
    ties: Ties,
    cycles_per_ns: f64,
    when: When,
    spaces: FxHashMap<SpaceId, ProcessId>,
    by_pid: FxHashMap<u32, ProcessId>,
    live: FxHashMap<ProcessId, Live>,
    /// What each CPU runs, with the thread's id.
    cpus: Vec<(Option<Who>, u32)>,
    kernel_kinds: FxHashMap<String, MappingId>,
    numbering: Numbering,
    has_gap: bool,
    ever_had_gap: bool,
}

impl Compiler {
    pub fn new(ties: Ties, ns_per_cycle: f64) -> Self {
        Self {
            catalogue: Catalogue::new(),
            lost_events: 0,
            unfollowed_processes: 0,
            pending: Vec::new(),
            ties,
            cycles_per_ns: 1.0 / ns_per_cycle,
            when: When::default(),
            spaces: FxHashMap::default(),
            by_pid: FxHashMap::default(),
            live: FxHashMap::default(),
            cpus: Vec::new(),
            kernel_kinds: FxHashMap::default(),
            numbering: Numbering::default(),
            has_gap: false,
            ever_had_gap: false,
        }
    }

    pub fn pending(&self) -> usize {
        self.pending.len()
    }

    /// Where the last event lies.
    pub fn reached(&self) -> u64 {
        self.when.best
    }

    /// Takes out the changes up to `last`, in order.
    pub fn take(&mut self, last: u64) -> std::vec::Drain<'_, Timed> {
        self.pending.sort_by_key(|timed| timed.at);
        let count = self.pending.partition_point(|timed| timed.at <= last);
        self.pending.drain(..count)
    }

    /// Events are missing from the capture, before the next one.
    pub fn gap(&mut self) {
        self.when.earliest = self.when.best;
        self.lose_sight(None);
        self.live.values_mut().for_each(|live| live.stays_blind = true);
        self.emit(self.when.best, Change::Blind { process: None, count: i32::from(!self.has_gap) });
        (self.has_gap, self.ever_had_gap) = (true, true);
    }

    /// Nothing is known of what follows the last event.
    pub fn finish(&mut self) {
        if self.ties == Ties::Markers {
            self.emit(self.when.latest, Change::Blind { process: None, count: 1 });
        }
    }

    pub fn compile(&mut self, event: &Event, place: Place) -> io::Result<Placement> {
        let Place { cycle, earliest, latest, marker } = place;
        self.when = match (self.ties, marker.unwrap_or(0)) {
            (Ties::Indices, index) => When { earliest: index, best: index, latest: index, cycle },
            _ => When { earliest, best: cycle, latest, cycle },
        };
        if std::mem::take(&mut self.has_gap) {
            self.emit(self.when.latest, Change::Blind { process: None, count: -1 });
        }
        let process = match &event.body {
            Body::Kernel(kernel) => self.subject(event, kernel),
            _ => self.by_pid.get(&event.pid).copied(),
        };
        let thread = process.filter(|_| event.tid != 0).map(|id| self.thread(id, event.tid));
        let mut object = None;
        match &event.body {
            Body::Kernel(kernel) => self.kernel(event, kernel, process),
            Body::Program(program) => object = self.program(program, process, event.tid)?,
            Body::Measurement(_) | Body::Unknown { .. } => {}
        }
        Ok(Placement { place, process, thread, object })
    }

    fn emit(&mut self, at: u64, change: Change) {
        self.pending.push(Timed { at, change });
    }

    fn live(&mut self, process: ProcessId) -> &mut Live {
        self.live.entry(process).or_default()
    }

    fn subject(&mut self, event: &Event, kernel: &KernelEvent) -> Option<ProcessId> {
        use KernelEvent::*;
        let space = match *kernel {
            Switch { space, .. } | Loss { space, .. } => space?,
            ProcessStart { space, .. }
            | ProcessEnd { space }
            | Name { space, .. }
            | Mapping { space, .. }
            | Map { space, .. }
            | Unmap { space, .. }
            | PageTable { space, .. }
            | PageTableFree { space, .. }
            | Snapshot { space } => space,
            _ => return self.by_pid.get(&event.pid).copied(),
        };
        if let Some(&process) = self.spaces.get(&space) {
            return Some(process);
        }
        let (process, pid) = (ProcessId::from_index(self.catalogue.processes.len()), event.pid);
        let name = format!("pid {pid}");
        self.catalogue.processes.push(Process { space, pid, parent: 0, name, tracer: false });
        self.spaces.insert(space, process);
        self.by_pid.insert(pid, process);
        self.live(process);
        if self.ever_had_gap && !matches!(kernel, ProcessStart { .. }) {
            self.blind(process);
            self.live(process).stays_blind = true;
        }
        Some(process)
    }

    fn thread(&mut self, process: ProcessId, tid: u32) -> ThreadId {
        let Catalogue { threads, processes, .. } = &mut self.catalogue;
        let known = self.live.entry(process).or_default().threads.entry(tid).or_insert_with(|| {
            threads.push(Thread { process, tid, name: processes[process.index()].name.clone() });
            (ThreadId::from_index(threads.len() - 1), Scopes::default())
        });
        known.0
    }

    fn kernel(&mut self, event: &Event, kernel: &KernelEvent, process: Option<ProcessId>) {
        match (kernel, process) {
            (KernelEvent::Session(session), _) => self.session(session),
            (&KernelEvent::Switch { cpu, .. }, _) => self.switch(cpu.into(), event, process),
            (&KernelEvent::ProcessStart { parent, ref name, cause, tracer, .. }, Some(process)) => {
                let known = &mut self.catalogue.processes[process.index()];
                (known.pid, known.parent, known.tracer) = (event.pid, parent, tracer);
                self.rename(process, event.tid, name, true);
                self.start(process, event, parent, cause);
            }
            (KernelEvent::ProcessEnd { .. }, Some(process)) => self.end(process),
            (KernelEvent::Name { name, .. }, Some(process)) => {
                let is_main = event.tid == self.catalogue.process(process).pid;
                self.rename(process, event.tid, name, is_main);
            }
            (&KernelEvent::Loss { count, .. }, _) => {
                self.lost_events = self.lost_events.saturating_add(count);
                self.lose_sight(process);
            }
            (KernelEvent::Snapshot { .. }, Some(process)) => self.regain_sight(process),
            (KernelEvent::Device { device, name }, _) => {
                self.catalogue.devices.insert(*device, name.clone());
            }
            (KernelEvent::Notice { text }, _) => self.catalogue.notice(text),
            (KernelEvent::Unfollowed(why), _) => {
                self.catalogue.unfollowed.add(event.pid, why);
                // One process may be missed for several causes.
                let live = process.and_then(|process| self.live.get_mut(&process));
                let is_counted =
                    live.is_some_and(|live| std::mem::replace(&mut live.is_unfollowed, true));
                self.unfollowed_processes += u64::from(!is_counted);
            }
            _ => self.memory(kernel, process),
        }
    }

    fn session(&mut self, session: &Session) {
        if self.catalogue.session.is_some() {
            return;
        }
        self.catalogue.session = Some(session.clone());
        if session.whole_system {
            self.emit(self.when.latest, Change::WholeSystem);
        }
        if session.cpus > 0 {
            // The engine starts with one CPU that may be running anything.
            self.cpus = vec![(Some(Who::Anyone), 0); session.cpus.into()];
            self.emit(0, Change::Run { who: Who::Anyone, count: i32::from(session.cpus) - 1 });
        }
    }

    fn switch(&mut self, cpu: usize, event: &Event, process: Option<ProcessId>) {
        let who = match process {
            Some(process) => Some(Who::Thread(process, self.thread(process, event.tid))),
            // The hooks do not report a switch from the idle task to a process they do not follow.
            None => {
                let sees_all = self.catalogue.session().is_some_and(|known| known.whole_system);
                (event.pid != 0 || !sees_all).then_some(Who::Stranger)
            }
        };
        self.seat(cpu, who, event.tid);
    }

    fn seat(&mut self, cpu: usize, who: Option<Who>, tid: u32) {
        self.cpus.resize(self.cpus.len().max(cpu + 1), (None, 0));
        let (before, _) = std::mem::replace(&mut self.cpus[cpu], (who, tid));
        if before != who {
            let steps = [(who, self.when.earliest, 1), (before, self.when.latest, -1)];
            for (who, at, count) in steps {
                who.into_iter().for_each(|who| self.emit(at, Change::Run { who, count }));
            }
        }
    }

    fn rename(&mut self, process: ProcessId, tid: u32, name: &str, is_main: bool) {
        if is_main {
            self.catalogue.processes[process.index()].name = name.into();
        }
        if tid != 0 {
            let thread = self.thread(process, tid);
            self.catalogue.threads[thread.index()].name = name.into();
        }
    }

    fn start(&mut self, process: ProcessId, event: &Event, parent: u32, cause: Birth) {
        self.by_pid.insert(event.pid, process);
        match cause {
            Birth::Existing if !self.cpus.is_empty() => {
                if !std::mem::replace(&mut self.live(process).is_unlisted, true) {
                    self.emit(self.when.earliest, Change::Unlisted { process, count: 1 });
                }
            }
            Birth::Existing => {}
            Birth::Fork => {
                let parent = self.by_pid.get(&parent).copied().filter(|&id| id != process);
                if let Some(parent) = parent.filter(|&id| !self.live(id).heap.is_empty()) {
                    self.live(process).heap = self.live(parent).heap.clone();
                    let change = ObjectChange::Inherit { parent };
                    self.emit(self.when.latest, Change::Object { process, change });
                }
            }
            Birth::Exec => {
                let runs_it = |&(_, tid): &(_, u32)| tid == event.tid && tid != 0;
                if let Some(cpu) = self.cpus.iter().position(runs_it) {
                    self.switch(cpu, event, Some(process));
                }
            }
        }
    }

    fn end(&mut self, process: ProcessId) {
        self.live(process).stays_blind = false;
        self.regain_sight(process);
        self.live.remove(&process);
        self.emit(self.when.latest, Change::End(process));
    }

    fn blind(&mut self, process: ProcessId) {
        if !std::mem::replace(&mut self.live(process).is_blind, true) {
            self.emit(self.when.earliest, Change::Blind { process: Some(process), count: 1 });
        }
    }

    fn lose_sight(&mut self, process: Option<ProcessId>) {
        if let Some(process) = process {
            return self.blind(process);
        }
        let mut all: Vec<ProcessId> = self.live.keys().copied().collect();
        all.sort_unstable();
        all.into_iter().for_each(|process| self.blind(process));
        (0..self.cpus.len()).for_each(|cpu| self.seat(cpu, Some(Who::Anyone), 0));
    }

    fn regain_sight(&mut self, process: ProcessId) {
        let (at, live) = (self.when.latest, self.live(process));
        let was_unlisted = std::mem::take(&mut live.is_unlisted);
        if !live.stays_blind && std::mem::take(&mut live.is_blind) {
            self.emit(at, Change::Blind { process: Some(process), count: -1 });
        }
        if was_unlisted {
            self.emit(at, Change::Unlisted { process, count: -1 });
        }
    }
}
