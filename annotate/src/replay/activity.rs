//! What the CPUs may be running, where each thread is, and whose events are missing.

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::compile::{Known, Runner, Scope};
use crate::names::{FunctionId, NestId, ProcessId, RegionId, ThreadId};

/// Which fields are `None` because there were several possible answers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Unsure(u8);

impl Unsure {
    pub(crate) const THREAD: Self = Self(1);
    pub(crate) const OBJECT: Self = Self(2);
    pub(crate) const REGION: Self = Self(4);
    pub(crate) const FUNCTION: Self = Self(8);
    pub(crate) const ADDRESS: Self = Self(16);

    #[inline]
    pub(crate) fn with(self, field: Self, is_unsure: bool) -> Self {
        Self(self.0 | (u8::from(is_unsure) * field.0))
    }

    #[inline]
    pub fn thread(self) -> bool {
        self.0 & Self::THREAD.0 != 0
    }

    #[inline]
    pub fn object(self) -> bool {
        self.0 & Self::OBJECT.0 != 0
    }

    #[inline]
    pub fn region(self) -> bool {
        self.0 & Self::REGION.0 != 0
    }

    #[inline]
    pub fn function(self) -> bool {
        self.0 & Self::FUNCTION.0 != 0
    }

    #[inline]
    pub fn address(self) -> bool {
        self.0 & Self::ADDRESS.0 != 0
    }
}

/// What a read by the process would belong to now.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Moment {
    pub thread: Option<ThreadId>,
    pub region: Option<RegionId>,
    pub nest: Option<NestId>,
    pub function: Option<FunctionId>,
    pub unsure: Unsure,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct ThreadState {
    region: Known<(RegionId, NestId)>,
    function: Known<FunctionId>,
    /// How many changes of each are under way.
    region_changes: i32,
    function_changes: i32,
}

#[derive(Default, Serialize, Deserialize)]
struct ProcessState {
    moment: Moment,
    /// The threads that it has run so far.
    threads: Known<ThreadId>,
    /// Only the threads that have regions or functions.
    scopes: FxHashMap<ThreadId, ThreadState>,
    missing: i32,
    unlisted: i32,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Running {
    cpu: u16,
    runner: Runner,
    /// The intervals of switches overlap, so a CPU may have a runner more than once.
    count: i32,
}

/// What the records' details say of who makes the reads of the moment.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Focus {
    AnyCpu,
    Cpu(u16),
    /// A sample names its thread, if it has one.
    Runner(Option<Runner>),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Activity {
    running: Vec<Running>,
    focus: Focus,
    /// Those who may make a read: the runners within the focus. What "may run" is about them alone.
    suspects: Vec<Runner>,
    may_run_anyone: bool,
    processes: FxHashMap<ProcessId, ProcessState>,
    /// For each nest, how many threads have it as their innermost.
    open_nests: FxHashMap<NestId, u32>,
    /// The sums of the processes' counts, and how many reasons there are to know nothing at all.
    missing: i32,
    unlisted: i32,
    all_missing: i32,
    pub is_whole_system: bool,
}

impl Default for Activity {
    fn default() -> Self {
        Self {
            running: vec![Running { cpu: 0, runner: Runner::Anyone, count: 1 }],
            focus: Focus::AnyCpu,
            suspects: vec![Runner::Anyone],
            may_run_anyone: true,
            processes: FxHashMap::default(),
            open_nests: FxHashMap::default(),
            missing: 0,
            unlisted: 0,
            all_missing: 0,
            is_whole_system: false,
        }
    }
}

impl Activity {
    pub fn len(&self) -> usize {
        self.processes.len()
    }

    #[inline]
    pub fn moment(&self, process: ProcessId) -> Moment {
        self.processes.get(&process).map_or_else(Moment::default, |state| state.moment)
    }

    /// The thread of a process that has never run a second one.
    pub fn sole_thread(&self, process: ProcessId) -> Option<ThreadId> {
        self.processes.get(&process)?.threads.one()
    }

    pub fn open_nests(&self) -> impl Iterator<Item = NestId> {
        self.open_nests.keys().copied()
    }

    /// Each thread that is in a region, as its process and its nest.
    pub fn nests(&self) -> impl Iterator<Item = (ProcessId, NestId)> {
        self.processes.iter().flat_map(|(&process, state)| {
            state.scopes.values().filter_map(move |it| Some((process, it.region.one()?.1)))
        })
    }

    pub fn function_of(&self, process: ProcessId, thread: ThreadId) -> Option<FunctionId> {
        self.processes.get(&process)?.scopes.get(&thread)?.function.one()
    }

    /// Whether no events are missing.
    #[inline]
    pub fn is_complete(&self) -> bool {
        self.missing | self.all_missing == 0
    }

    pub fn has_missing_events(&self, process: ProcessId) -> bool {
        self.all_missing > 0
            || self.missing > 0 && self.processes.get(&process).is_some_and(|it| it.missing > 0)
    }

    /// Whether a frame that nobody is known to hold can only be the kernel's.
    pub fn knows_all_owners(&self) -> bool {
        self.is_whole_system && self.is_complete() && self.unlisted == 0
    }

    pub fn may_run_anyone(&self) -> bool {
        self.may_run_anyone
    }

    pub fn runners(&self) -> impl Iterator<Item = (u16, Runner)> {
        self.running.iter().map(|running| (running.cpu, running.runner))
    }

    pub fn suspects(&self) -> impl Iterator<Item = Runner> {
        self.suspects.iter().copied()
    }

    #[inline]
    pub fn focus(&self) -> Focus {
        self.focus
    }

    /// Also brings the suspects, and their processes' moments, up to date.
    pub fn set_focus(&mut self, focus: Focus) {
        let mut affected: SmallVec<[ProcessId; 8]> = self.running_processes().collect();
        self.focus = focus;
        self.suspects.clear();
        match focus {
            Focus::Runner(runner) => self.suspects.extend(runner),
            _ => {
                let within = self
                    .running
                    .iter()
                    .filter(|it| focus == Focus::AnyCpu || focus == Focus::Cpu(it.cpu));
                self.suspects.extend(within.map(|running| running.runner));
            }
        }
        let may_run_anyone = self.suspects.contains(&Runner::Anyone);
        if std::mem::replace(&mut self.may_run_anyone, may_run_anyone) != may_run_anyone {
            affected.extend(self.processes.keys().copied());
        }
        affected.extend(self.running_processes());
        if let Focus::Runner(Some(Runner::Thread(process, _))) = focus {
            self.processes.entry(process).or_default();
        }
        affected.into_iter().for_each(|process| self.refresh(process));
    }

    pub fn may_run_unseen(&self) -> bool {
        self.may_run_unfollowed() || self.may_run_unlisted(None)
    }

    /// A process comes up once for each of its threads.
    pub fn running_processes(&self) -> impl Iterator<Item = ProcessId> {
        self.suspects().filter_map(|runner| match runner {
            Runner::Thread(process, _) => Some(process),
            _ => None,
        })
    }

    pub fn may_run_unfollowed(&self) -> bool {
        !self.is_whole_system && self.may_run_anyone
            || self.suspects().any(|runner| matches!(runner, Runner::Unfollowed { .. }))
    }

    pub fn may_run_one_with_missing_events(&self) -> bool {
        !self.is_complete()
            && (self.all_missing > 0
                || self.may_run_anyone
                || self.running_processes().any(|id| self.has_missing_events(id)))
    }

    /// Whether a followed process, other than `but`, may be using pages that we do not know of.
    pub fn may_run_unlisted(&self, but: Option<ProcessId>) -> bool {
        let is_unlisted =
            |id| Some(id) != but && self.processes.get(&id).is_some_and(|it| it.unlisted > 0);
        self.may_run_one_with_missing_events()
            || self.unlisted > 0
                && (self.may_run_anyone || self.running_processes().any(is_unlisted))
    }

    pub fn count_missing(&mut self, process: Option<ProcessId>, count: i32) {
        let Some(process) = process else { return self.all_missing += count };
        self.processes.entry(process).or_default().missing += count;
        self.missing += count;
    }

    pub fn count_unlisted(&mut self, process: ProcessId, count: i32) {
        self.processes.entry(process).or_default().unlisted += count;
        self.unlisted += count;
    }

    /// Says whether the process's [`sole_thread`](Self::sole_thread) has changed.
    fn add_thread(&mut self, process: ProcessId, thread: ThreadId) -> bool {
        let threads = &mut self.processes.entry(process).or_default().threads;
        let before = *threads;
        threads.add(thread);
        *threads != before
    }

    /// Says whether a process's sole thread has changed.
    pub fn run(&mut self, cpu: u16, runner: Runner, count: i32) -> bool {
        match self.running.iter_mut().find(|it| (it.cpu, it.runner) == (cpu, runner)) {
            Some(running) => running.count += count,
            None => self.running.push(Running { cpu, runner, count }),
        }
        self.running.retain(|running| running.count != 0);
        let has_changed = matches!(runner, Runner::Thread(process, thread) if count > 0 && self.add_thread(process, thread));
        self.set_focus(self.focus);
        if let Runner::Thread(process, _) = runner {
            self.refresh(process);
        }
        has_changed
    }

    /// With `has_entered` the change of scope is over, and without it has begun. Says whether the
    /// process's sole thread has changed.
    pub fn scope(
        &mut self,
        (process, thread): (ProcessId, ThreadId),
        scope: Scope,
        has_entered: bool,
    ) -> bool {
        let has_changed = self.add_thread(process, thread);
        let state = self.processes.entry(process).or_default().scopes.entry(thread).or_default();
        let step = if has_entered { -1 } else { 1 };
        match scope {
            Scope::Region(region) => {
                state.region_changes += step;
                if has_entered {
                    let left = std::mem::replace(&mut state.region, region);
                    self.leave(left);
                    if let Known::One((_, nest)) = region {
                        *self.open_nests.entry(nest).or_default() += 1;
                    }
                }
            }
            Scope::Function(function) => {
                state.function_changes += step;
                if has_entered {
                    state.function = function;
                }
            }
        }
        self.refresh(process);
        has_changed
    }

    fn leave(&mut self, region: Known<(RegionId, NestId)>) {
        if let Known::One((_, nest)) = region
            && let Some(threads) = self.open_nests.get_mut(&nest)
        {
            *threads -= 1;
            if *threads == 0 {
                self.open_nests.remove(&nest);
            }
        }
    }

    pub fn end_thread(&mut self, process: ProcessId, thread: ThreadId) {
        let ended = self.processes.get_mut(&process).and_then(|it| it.scopes.remove(&thread));
        if let Some(ended) = ended {
            self.leave(ended.region);
            self.refresh(process);
        }
    }

    pub fn end_process(&mut self, process: ProcessId) {
        let Some(ended) = self.processes.remove(&process) else { return };
        self.missing -= ended.missing;
        self.unlisted -= ended.unlisted;
        ended.scopes.into_values().for_each(|thread| self.leave(thread.region));
    }

    /// Works out the process's moment from the threads of it that may be running.
    fn refresh(&mut self, process: ProcessId) {
        let Some(state) = self.processes.get_mut(&process) else { return };
        let mut threads = Known::Nothing;
        let (mut regions, mut functions) = (Known::Nothing, Known::Nothing);
        let mut add = |thread: ThreadId| {
            let own = state.scopes.get(&thread).copied().unwrap_or_default();
            threads.add(thread);
            regions.add(if own.region_changes > 0 { Known::Several } else { own.region });
            functions.add(if own.function_changes > 0 { Known::Several } else { own.function });
        };
        match state.threads {
            Known::One(thread) if self.may_run_anyone => add(thread),
            Known::Several if self.may_run_anyone => {
                threads = Known::Several;
                if !state.scopes.is_empty() {
                    regions = Known::Several;
                    functions = Known::Several;
                }
            }
            _ => {
                for &runner in &self.suspects {
                    match runner {
                        Runner::Thread(id, thread) if id == process => add(thread),
                        _ => {}
                    }
                }
            }
        }
        let (region, function) = (regions.flatten(), functions.flatten());
        let unsure = Unsure::default()
            .with(Unsure::THREAD, threads == Known::Several)
            .with(Unsure::REGION, region == Known::Several)
            .with(Unsure::FUNCTION, function == Known::Several);
        let (region, nest) = region.one().unzip();
        let (thread, function) = (threads.one(), function.one());
        state.moment = Moment { thread, region, nest, function, unsure };
    }
}
