//! One CPU's time.
//!
//! Instructions issue in order, at a steady rate. A load that misses does not stop them. They stop when
//! the window behind that load is full, when too many wait for such loads, when there is no room for
//! another miss, at a fence, and at a branch that was guessed wrong. Such a stall is put down to the
//! request that ends it.
//!
//! While a wrongly guessed branch waits for a miss, a real core runs on along the wrong path, which
//! mostly joins the right one and so starts its misses early. We never see that path. So here issue goes
//! on along the right one, and only what the block after the branch does waits for the branch.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::hint::select_unpredictable;

use super::branches::Predictor;
use super::requests::{Requests, Ticket};
use crate::Picoseconds;
use crate::code::{Dependency, Plan, Sources, Step, bits};
use crate::spec::CoreSpec;

const LATE_STORES: usize = 16;

/// When something is complete, and the request that it waits for.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Completion {
    pub time: Picoseconds,
    pub ticket: Ticket,
}

/// A fixed number of places for what is under way.
pub(super) struct Buffers(BinaryHeap<Reverse<Completion>>);

impl Buffers {
    pub fn new(count: u64) -> Self {
        Self(vec![Reverse(Completion::default()); count as usize].into())
    }

    /// What the place holds that is free first.
    #[inline(always)]
    pub fn first(&self) -> Completion {
        self.0.peek().map_or_else(Completion::default, |first| first.0)
    }

    #[inline(always)]
    pub fn replace_first(&mut self, completion: Completion) {
        if let Some(mut first) = self.0.peek_mut() {
            first.0 = completion;
        }
    }
}

pub(super) struct Core {
    /// When the next instruction issues, and how many have.
    pub now: Picoseconds,
    pub issued: u64,
    /// Whether an access of this block may depend on a miss.
    pub is_careful: bool,
    /// The sources that may not be ready yet, and when each is. The last time stands for no source.
    pending: Sources,
    ready: [Picoseconds; Sources::BITS as usize + 1],
    next_ready: [Picoseconds; Sources::BITS as usize],
    /// Loads that complete later than all before them, each with the instruction that must wait for it.
    window: VecDeque<(u64, Completion)>,
    first_to_wait: u64,
    loads_done: Picoseconds,
    /// Of stores, prefetches and flushes, which only a fence waits for.
    others_done: Completion,
    /// By address, stores whose data comes from a miss: a load of it must wait too.
    late_stores: [(u64, Picoseconds); LATE_STORES],
    late_stores_done: Picoseconds,
    /// When the instructions of each block that depend on a miss can run, and how many they are.
    /// In order, in which they mostly come.
    waiting: VecDeque<(Picoseconds, u64)>,
    waiting_count: u64,
    scheduler_size: u64,
    /// Of the last wrong guess that issue has gone past: when it issued, and when the right path starts.
    last_wrong_guess: (Picoseconds, Picoseconds),
    /// That start, while the block after the branch runs. Otherwise 0.
    held_until: Picoseconds,
    pub misses: Buffers,
    predictor: Predictor,
    window_size: u64,
    mispredict: Picoseconds,
}

impl Core {
    pub fn new(spec: CoreSpec) -> Self {
        Self {
            now: 0,
            issued: 0,
            is_careful: false,
            pending: 0,
            ready: [0; _],
            next_ready: [0; _],
            window: VecDeque::new(),
            first_to_wait: u64::MAX,
            loads_done: 0,
            others_done: Completion::default(),
            late_stores: [(0, 0); _],
            late_stores_done: 0,
            waiting: VecDeque::new(),
            waiting_count: 0,
            scheduler_size: spec.scheduler,
            last_wrong_guess: (0, 0),
            held_until: 0,
            misses: Buffers::new(spec.misses),
            predictor: Predictor::new(),
            window_size: spec.window,
            mispredict: (spec.mispredict_cycles as f64 * 1e3 / spec.ghz) as Picoseconds,
        }
    }

    /// When all that has issued is complete, but for stores.
    #[inline(always)]
    pub fn clock(&self) -> Picoseconds {
        self.now.max(self.loads_done)
    }

    /// The block `last` has ended, and `next` begins.
    #[inline(always)]
    pub fn enter(&mut self, last: &Plan, next: &Plan, requests: &mut Requests) {
        let is_foreseen = !last.is_predicted || self.predictor.foresees(last.id, next.id);
        self.issued += u64::from(next.instructions);
        if (self.pending != 0) | self.is_careful | (self.issued >= self.first_to_wait) {
            self.enter_with_misses(last, next, is_foreseen, requests);
        } else {
            self.now += select_unpredictable(is_foreseen, 0, self.mispredict);
        }
        self.now += u64::from(next.cost[usize::from(last.id == next.id)]);
    }

    #[inline(always)]
    fn enter_with_misses(
        &mut self,
        last: &Plan,
        next: &Plan,
        is_foreseen: bool,
        requests: &mut Requests,
    ) {
        let resolved = (!is_foreseen).then(|| self.ready_at(last.branch));
        let pending = self.leave(last, requests);
        self.held_until = resolved.map_or(0, |resolved| self.guess_wrongly(resolved));
        while self.issued >= self.first_to_wait {
            self.retire_oldest(requests);
        }
        self.pending = select_unpredictable(self.loads_done <= self.now, 0, pending);
        self.is_careful = (self.pending & next.inputs != 0)
            | (self.late_stores_done.max(self.held_until) > self.now);
    }

    /// Passes the times of a block's sources on to its outputs, and returns which registers are late.
    #[inline(always)]
    fn leave(&mut self, block: &Plan, requests: &mut Requests) -> Sources {
        let used = self.pending & (block.inputs | Plan::LOAD_RESULTS);
        if used == 0 && self.held_until == 0 {
            return self.pending & !block.written;
        }
        let arrived = |source| Sources::from(self.ready[source] <= self.now) << source;
        self.pending ^= bits(used).map(arrived).sum::<Sources>();
        // All outputs are of the registers as they were, so none is stored before all are known.
        let (mut late, mut latest): (Sources, _) = (0, self.held_until);
        for &(register, dependency) in &block.outputs {
            let is_counter = block.counters >> register & 1 == 1;
            let held = select_unpredictable(is_counter, 0, self.held_until);
            let time = self.data_ready_at(dependency).max(held);
            self.next_ready[usize::from(register) % 64] = time;
            late |= Sources::from(time > self.now) << register;
            latest = latest.max(time);
        }
        if latest > self.now {
            let waiting = block.steps.iter().filter(|step| step.needs & self.pending != 0);
            self.schedule(latest, waiting.count() as u64, requests);
        }
        bits(late).for_each(|register| self.ready[register] = self.next_ready[register]);
        self.pending & !(block.written | Plan::LOAD_RESULTS) | late
    }

    /// So many instructions wait until `time`.
    #[inline(always)]
    fn schedule(&mut self, time: Picoseconds, count: u64, requests: &mut Requests) {
        if count > 0 {
            self.waiting.push_back((time, count));
            let mut place = self.waiting.len() - 1;
            while place > 0 && self.waiting[place - 1].0 > time {
                self.waiting.swap(place - 1, place);
                place -= 1;
            }
            self.waiting_count += count;
        }
        while let Some(&(time, count)) = self.waiting.front()
            && (time <= self.now || self.waiting_count > self.scheduler_size)
        {
            self.waiting.pop_front();
            self.waiting_count -= count;
            self.wait_for_loads(time, requests);
        }
    }

    /// Returns when the right path starts, if issue goes on before then.
    fn guess_wrongly(&mut self, resolved: Picoseconds) -> Picoseconds {
        // All since the last wrong guess has to be done again.
        let (issued, restart) = self.last_wrong_guess;
        let again = restart + (self.now - issued).min(2 * self.mispredict);
        let resolved = resolved.max(if restart > self.now { again } else { 0 });
        if resolved <= self.now {
            self.now += self.mispredict;
            return 0;
        }
        let restart = resolved + self.mispredict;
        self.last_wrong_guess = (self.now, restart);
        self.hold_window(Completion { time: restart, ticket: 0 });
        restart
    }

    #[inline(always)]
    fn hold_window(&mut self, until: Completion) {
        if until.time > self.loads_done {
            self.loads_done = until.time;
            self.window.push_back((self.issued + self.window_size, until));
            self.first_to_wait = self.window[0].0;
        }
    }

    #[inline(always)]
    fn retire_oldest(&mut self, requests: &mut Requests) {
        if let Some((_, load)) = self.window.pop_front() {
            self.wait_for(load, requests);
        }
        self.first_to_wait = self.window.front().map_or(u64::MAX, |(waiting, _)| *waiting);
    }

    #[inline(always)]
    pub fn wait_for(&mut self, Completion { time, ticket }: Completion, requests: &mut Requests) {
        if time > self.now {
            requests.blame(ticket, time - self.now);
            self.now = time;
        }
    }

    fn wait_for_loads(&mut self, until: Picoseconds, requests: &mut Requests) {
        while self.window.front().is_some_and(|(_, load)| load.time <= until) {
            self.retire_oldest(requests);
        }
        self.now = self.now.max(until);
    }

    /// Waits for a place among the misses.
    #[inline(always)]
    pub fn await_buffer(&mut self, requests: &mut Requests) {
        self.wait_for(self.misses.first(), requests);
    }

    pub fn fence(&mut self, requests: &mut Requests) {
        self.wait_for_loads(self.loads_done, requests);
        self.wait_for(self.others_done, requests);
    }

    /// Goes on at `time`, unless it is there already.
    pub fn skip_to(&mut self, time: Picoseconds) {
        self.now = self.now.max(time);
    }

    #[inline(always)]
    pub fn ready_at(&self, dependency: Dependency) -> Picoseconds {
        self.data_ready_at(dependency).max(self.held_until)
    }

    #[inline(always)]
    fn data_ready_at(&self, Dependency { sources, delay }: Dependency) -> Picoseconds {
        // There are seldom more than two, and the host would guess the length of a loop wrongly.
        let first = sources & self.pending;
        let second = first & first.wrapping_sub(1);
        let [one, other] = [first, second].map(|it| self.ready[it.trailing_zeros() as usize]);
        let rest = bits(second & second.wrapping_sub(1)).map(|source| self.ready[source]);
        let latest = rest.fold(one.max(other), Picoseconds::max);
        select_unpredictable(latest > self.now, latest + delay, self.now)
    }

    #[inline(always)]
    fn late_store(vaddr: u64) -> usize {
        (vaddr / 8) as usize % LATE_STORES
    }

    #[inline(always)]
    pub fn finish(&mut self, step: &Step, (vaddr, is_write): (u64, bool), done: Completion) {
        if is_write {
            self.note_store(step, vaddr);
            self.finish_other(done);
        } else {
            self.finish_load(step, vaddr, done);
        }
    }

    #[inline(always)]
    fn finish_load(&mut self, step: &Step, vaddr: u64, mut load: Completion) {
        if let (address, time) = self.late_stores[Self::late_store(vaddr)]
            && address == vaddr
        {
            load.time = load.time.max(time);
        }
        if load.time <= self.now {
            return;
        }
        let (source, bit) = (usize::from(step.result) % 64, 1 << (step.result % 64));
        // One instruction may make several loads.
        self.ready[source] =
            load.time.max(if self.pending & bit != 0 { self.ready[source] } else { 0 });
        self.pending |= bit;
        self.is_careful = true;
        self.hold_window(load);
    }

    #[inline(always)]
    fn note_store(&mut self, step: &Step, vaddr: u64) {
        let time = self.ready_at(Dependency { sources: step.data, delay: 0 });
        let entry = &mut self.late_stores[Self::late_store(vaddr)];
        if time > self.now || entry.0 == vaddr {
            *entry = (vaddr, time);
            self.late_stores_done = self.late_stores_done.max(time);
        }
    }

    /// For what no instruction waits for.
    #[inline(always)]
    pub fn finish_other(&mut self, completion: Completion) {
        self.others_done = self.others_done.max(completion);
    }
}
