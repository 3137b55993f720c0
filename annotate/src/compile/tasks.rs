//! The processes and threads that live, by the numbers that the kernel gives them.

use std::collections::VecDeque;
use std::mem;
use std::ops::Range;

use hmtt_protocol::SpaceId;
use rustc_hash::FxHashMap;

use super::change::{CgroupChange, Change, Scope};
use super::heap::Heap;
use super::memory::Mappings;
use super::output::Output;
use super::scopes::{self, Covering, Scopes};
use super::statics::Statics;
use crate::names::{CgroupId, Process, ProcessId, Thread, ThreadId};

/// The kernel is at work for a task after the event of its end, so this many ended processes, and
/// as many threads, keep their numbers.
const RECENTLY_ENDED: usize = 1 << 12;

pub(super) struct LiveThread {
    pub id: ThreadId,
    pub scopes: Scopes,
    /// When it was last on no CPU.
    pub pause: Range<u64>,
    pub has_ended: bool,
}

/// Why some of a process's pages may be unknown.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Missing {
    #[default]
    Nothing,
    /// The daemon lost events, and will list the pages again.
    UntilSnapshot,
    /// The capture is damaged. The daemon does not know, so no snapshot makes up for it.
    UntilEnd,
}

#[derive(Default)]
pub(super) struct LiveProcess {
    pub mappings: Mappings,
    pub heap: Heap,
    pub statics: Statics,
    pub threads: FxHashMap<u32, LiveThread>,
    /// The region of another process that it is in, and the one that its children begin in.
    pub covered_by: Option<Covering>,
    pub for_children: Option<Covering>,
    missing: Missing,
    is_unlisted: bool,
    has_ended: bool,
}

#[derive(Default)]
pub(super) struct Tasks {
    by_space: FxHashMap<SpaceId, ProcessId>,
    by_pid: FxHashMap<u32, ProcessId>,
    processes: FxHashMap<ProcessId, LiveProcess>,
    ended_processes: VecDeque<ProcessId>,
    ended_threads: VecDeque<(ProcessId, u32)>,
}

impl Tasks {
    pub fn of_space(&self, space: SpaceId) -> Option<ProcessId> {
        self.by_space.get(&space).copied()
    }

    pub fn of_pid(&self, pid: u32) -> Option<ProcessId> {
        self.by_pid.get(&pid).copied()
    }

    pub fn process(&mut self, process: ProcessId) -> &mut LiveProcess {
        self.processes.entry(process).or_default()
    }

    pub fn known_thread(&mut self, (process, tid): (ProcessId, u32)) -> Option<&mut LiveThread> {
        self.processes.get_mut(&process)?.threads.get_mut(&tid)
    }

    pub fn all(&self) -> impl Iterator<Item = &LiveProcess> {
        self.processes.values()
    }

    /// Of the living ones, in order.
    pub fn those(&self, is_wanted: impl Fn(&LiveProcess) -> bool) -> Vec<ProcessId> {
        let found = self.processes.iter().filter(|(_, live)| !live.has_ended && is_wanted(live));
        let mut found: Vec<ProcessId> = found.map(|(&process, _)| process).collect();
        found.sort_unstable();
        found
    }

    pub fn add_process(&mut self, space: SpaceId, pid: u32, out: &mut Output) -> ProcessId {
        let program = out.catalogue.program_named(&format!("pid {pid}"));
        let processes = &mut out.catalogue.processes;
        let process = ProcessId::from_index(processes.len());
        processes.push(Process {
            space,
            pid,
            parent: 0,
            name: format!("pid {pid}"),
            program,
            tracer: false,
            is_unfollowed: false,
            cgroups: Vec::new(),
        });
        self.by_space.insert(space, process);
        // As after an `exec`.
        let covering = self.of_pid(pid).and_then(|earlier| self.process(earlier).covered_by);
        let covering = covering.filter(|it| {
            self.processes.get(&it.owner).is_some_and(|owner| owner.for_children == Some(*it))
        });
        self.give_pid(pid, process);
        let live = self.process(process);
        (live.covered_by, live.for_children) = (covering, covering);
        process
    }

    pub fn give_pid(&mut self, pid: u32, process: ProcessId) {
        self.by_pid.insert(pid, process);
    }

    /// The thread that has this id. If that one has ended, then an event that only a living thread
    /// can cause (`shows_life`) is a new one's.
    pub fn thread(
        &mut self,
        (process, tid): (ProcessId, u32),
        shows_life: bool,
        out: &mut Output,
    ) -> &mut LiveThread {
        let LiveProcess { threads, covered_by, .. } = self.process(process);
        let mut new = || {
            let name = out.catalogue.process(process).name.clone();
            out.catalogue.threads.push(Thread { process, tid, name });
            let (id, mut own) =
                (ThreadId::from_index(out.catalogue.threads.len() - 1), Scopes::default());
            if let Some(Covering { region, .. }) = *covered_by {
                scopes::enter(
                    out,
                    process,
                    id,
                    Scope::Region(own.regions.set_outside(Some(region))),
                );
            }
            LiveThread { id, scopes: own, pause: 0..0, has_ended: false }
        };
        let thread = threads.entry(tid).or_insert_with(&mut new);
        if thread.has_ended && shows_life {
            *thread = new();
        }
        thread
    }

    pub fn end_thread(&mut self, process: ProcessId, tid: u32, out: &mut Output) {
        let thread = self.thread((process, tid), false, out);
        thread.has_ended = true;
        thread.scopes = Scopes::default();
        out.at_latest(Change::ThreadEnd { process, thread: thread.id });
        self.process(process).statics.end_thread(process, tid, out);
        self.ended_threads.push_back((process, tid));
        if self.ended_threads.len() > RECENTLY_ENDED
            && let Some((process, tid)) = self.ended_threads.pop_front()
            && let Some(live) = self.processes.get_mut(&process)
            && live.threads.get(&tid).is_some_and(|thread| thread.has_ended)
        {
            live.threads.remove(&tid);
        }
    }

    pub fn end_process(&mut self, process: ProcessId, out: &mut Output) {
        let live = self.process(process);
        live.missing = live.missing.min(Missing::UntilSnapshot);
        self.snapshot(process, out);
        let LiveProcess { mut threads, has_ended, covered_by, .. } =
            mem::take(self.process(process));
        threads.values_mut().for_each(|thread| thread.scopes = Scopes::default());
        *self.process(process) =
            LiveProcess { threads, covered_by, has_ended: true, ..LiveProcess::default() };
        out.at_latest(Change::ProcessEnd(process));
        self.ended_processes.extend((!has_ended).then_some(process));
        if self.ended_processes.len() > RECENTLY_ENDED
            && let Some(oldest) = self.ended_processes.pop_front()
        {
            self.forget(oldest, out);
        }
    }

    fn forget(&mut self, process: ProcessId, out: &mut Output) {
        let Process { space, pid, .. } = *out.catalogue.process(process);
        self.processes.remove(&process);
        self.by_space.remove(&space);
        if self.of_pid(pid) == Some(process) {
            self.by_pid.remove(&pid);
        }
        // Once more, for what the events after its end have left in the replay.
        out.at_latest(Change::ProcessEnd(process));
        out.at_latest(Change::Cgroup { process, change: CgroupChange::Forget });
    }

    /// Events about the pages of the process are missing, from the start of the event's interval.
    pub fn lose(&mut self, process: ProcessId, missing: Missing, out: &mut Output) {
        let live = self.process(process);
        if live.has_ended {
            return;
        }
        if live.missing == Missing::Nothing {
            out.at_earliest(Change::Missing { process: Some(process), count: 1 });
        }
        live.missing = live.missing.max(missing);
    }

    pub fn lose_all(&mut self, missing: Missing, out: &mut Output) {
        self.those(|_| true).into_iter().for_each(|process| self.lose(process, missing, out));
    }

    /// The process is older than the capture, so its pages are known only from its first snapshot.
    pub fn await_listing(&mut self, process: ProcessId, out: &mut Output) {
        if !mem::replace(&mut self.process(process).is_unlisted, true) {
            out.at_earliest(Change::Unlisted { process, count: 1 });
        }
    }

    /// The daemon has listed all of the process's pages.
    pub fn snapshot(&mut self, process: ProcessId, out: &mut Output) {
        let live = self.process(process);
        if live.missing == Missing::UntilSnapshot {
            live.missing = Missing::Nothing;
            out.at_latest(Change::Missing { process: Some(process), count: -1 });
        }
        if mem::take(&mut live.is_unlisted) {
            out.at_latest(Change::Unlisted { process, count: -1 });
        }
    }
}

/// The process comes to `cgroup` somewhere in the event's interval.
pub(super) fn enter_cgroup(process: ProcessId, cgroup: Option<CgroupId>, out: &mut Output) {
    let known = &mut out.catalogue.processes[process.index()];
    if known.last_cgroup() == cgroup {
        return;
    }
    // The first event tells of no move: the process has been there since its start.
    let arrival = if known.cgroups.is_empty() { out.when.earliest } else { out.when.latest };
    known.cgroups.push((out.when.noted, cgroup));
    out.at_earliest(Change::Cgroup { process, change: CgroupChange::Leave });
    out.emit(arrival, Change::Cgroup { process, change: CgroupChange::Enter(cgroup) });
}
