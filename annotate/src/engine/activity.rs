//! What the CPUs may be running, and which processes we have lost sight of.

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::change::{Known, Scope, Who};
use crate::ids::NestId;
use crate::{FunctionId, ProcessId, RegionId, ThreadId, Unsure};

/// What a read by the process would belong to now.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Moment {
    pub thread: Option<ThreadId>,
    pub region: Option<RegionId>,
    pub nest: Option<NestId>,
    pub function: Option<FunctionId>,
    pub unsure: Unsure,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct ProcessState {
    pub moment: Moment,
    /// The threads that it has run so far.
    pub threads: Known<ThreadId>,
    blind: i32,
    unlisted: i32,
}

impl ProcessState {
    const NEW: Self = Self {
        moment: Moment {
            thread: None,
            region: None,
            nest: None,
            function: None,
            unsure: Unsure(0),
        },
        threads: Known::Nothing,
        blind: 0,
        unlisted: 0,
    };
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct ThreadState {
    region: Known<(RegionId, NestId)>,
    function: Known<FunctionId>,
    /// How many changes of region, and of function, are under way.
    wavers: [i32; 2],
}

#[derive(Serialize, Deserialize)]
pub(super) struct Activity {
    runners: Vec<(Who, i32)>,
    processes: Vec<ProcessState>,
    /// Only the threads that have regions or functions.
    scopes: FxHashMap<ProcessId, FxHashMap<ThreadId, ThreadState>>,
    /// How many processes are blind or unlisted, and how many reasons there are to know nothing.
    blind: i32,
    unlisted: i32,
    dark: i32,
    pub is_whole_system: bool,
}

impl Default for Activity {
    fn default() -> Self {
        let (processes, scopes, blind, unlisted, dark, is_whole_system) = Default::default();
        let runners = vec![(Who::Anyone, 1)];
        Self { runners, processes, scopes, blind, unlisted, dark, is_whole_system }
    }
}

impl Activity {
    pub fn len(&self) -> usize {
        self.processes.len()
    }

    #[inline]
    pub fn process(&self, process: ProcessId) -> &ProcessState {
        self.processes.get(process.index()).unwrap_or(&ProcessState::NEW)
    }

    fn process_mut(&mut self, process: ProcessId) -> &mut ProcessState {
        self.processes.resize(self.processes.len().max(process.index() + 1), ProcessState::NEW);
        &mut self.processes[process.index()]
    }

    /// Whether no events are missing.
    #[inline]
    pub fn is_clear(&self) -> bool {
        self.blind | self.dark == 0
    }

    pub fn is_dark(&self) -> bool {
        self.dark > 0
    }

    pub fn is_blind(&self, process: ProcessId) -> bool {
        self.is_dark() || self.process(process).blind > 0
    }

    /// Whether a frame that nobody is known to hold can only be the kernel's.
    pub fn knows_all_owners(&self) -> bool {
        self.is_whole_system && self.is_clear() && self.unlisted == 0
    }

    fn runs(&self, who: Who) -> bool {
        self.runners.iter().any(|&(runner, _)| runner == who)
    }

    pub fn may_run_anyone(&self) -> bool {
        self.runs(Who::Anyone)
    }

    /// A process comes up once for each of its threads.
    pub fn running(&self) -> impl Iterator<Item = ProcessId> {
        self.runners.iter().filter_map(|(who, _)| match *who {
            Who::Thread(process, _) => Some(process),
            _ => None,
        })
    }

    pub fn may_run_stranger(&self) -> bool {
        self.runs(Who::Stranger) || !self.is_whole_system && self.may_run_anyone()
    }

    pub fn may_run_blind(&self) -> bool {
        !self.is_clear()
            && (self.is_dark()
                || self.may_run_anyone()
                || self.running().any(|id| self.is_blind(id)))
    }

    /// Whether a followed process, other than `but`, may be using pages that we do not know of.
    pub fn may_run_unlisted(&self, but: Option<ProcessId>) -> bool {
        let is_unlisted = |id| Some(id) != but && self.process(id).unlisted > 0;
        self.may_run_blind()
            || self.unlisted > 0 && (self.may_run_anyone() || self.running().any(is_unlisted))
    }

    pub fn blind(&mut self, process: Option<ProcessId>, count: i32) {
        let Some(process) = process else { return self.dark += count };
        self.process_mut(process).blind += count;
        self.blind += count;
    }

    pub fn unlist(&mut self, process: ProcessId, count: i32) {
        self.process_mut(process).unlisted += count;
        self.unlisted += count;
    }

    pub fn run(&mut self, who: Who, count: i32) {
        let was_anyone = self.may_run_anyone();
        match self.runners.iter_mut().find(|(runner, _)| *runner == who) {
            Some((_, total)) => *total += count,
            None => self.runners.push((who, count)),
        }
        self.runners.retain(|&(_, total)| total != 0);
        if let Who::Thread(process, thread) = who {
            self.process_mut(process).threads.add(thread);
            self.refresh(process);
        } else if was_anyone != self.may_run_anyone() {
            (0..self.processes.len()).for_each(|index| self.refresh(ProcessId::from_index(index)));
        }
    }

    /// With `has_entered` the change of scope is over, and without it has begun.
    pub fn scope(&mut self, process: ProcessId, thread: ThreadId, scope: Scope, has_entered: bool) {
        let state = self.scopes.entry(process).or_default().entry(thread).or_default();
        state.wavers[usize::from(matches!(scope, Scope::Function(_)))] +=
            if has_entered { -1 } else { 1 };
        match scope {
            Scope::Region(region) if has_entered => state.region = region,
            Scope::Function(function) if has_entered => state.function = function,
            _ => {}
        }
        self.process_mut(process).threads.add(thread);
        self.refresh(process);
    }

    pub fn end(&mut self, process: ProcessId) {
        self.scopes.remove(&process);
    }

    fn refresh(&mut self, process: ProcessId) {
        let scopes = self.scopes.get(&process);
        let (mut threads, mut regions, mut functions) =
            (Known::Nothing, Known::Nothing, Known::Nothing);
        let mut add = |thread: ThreadId| {
            let state = scopes.and_then(|scopes| scopes.get(&thread)).copied().unwrap_or_default();
            threads.add(thread);
            regions.add(if state.wavers[0] > 0 { Known::Several } else { state.region });
            functions.add(if state.wavers[1] > 0 { Known::Several } else { state.function });
        };
        match self.process(process).threads {
            Known::One(thread) if self.may_run_anyone() => add(thread),
            Known::Several if self.may_run_anyone() => {
                threads = Known::Several;
                if scopes.is_some() {
                    (regions, functions) = (Known::Several, Known::Several);
                }
            }
            _ => {
                for (who, _) in &self.runners {
                    match *who {
                        Who::Thread(id, thread) if id == process => add(thread),
                        _ => {}
                    }
                }
            }
        }
        let (region, function) = (regions.flatten(), functions.flatten());
        let flag = |is_unsure: bool, flag: u8| u8::from(is_unsure) * flag;
        let unsure = flag(threads == Known::Several, Unsure::THREAD)
            | flag(region == Known::Several, Unsure::REGION)
            | flag(function == Known::Several, Unsure::FUNCTION);
        let (region, nest) = region.one().unzip();
        self.process_mut(process).moment = Moment {
            thread: threads.one(),
            region,
            nest,
            function: function.one(),
            unsure: Unsure(unsure),
        };
    }
}
