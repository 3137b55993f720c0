//! Keeps CPUs side by side in modelled time, although they run one after another.

use super::core::Core;
use crate::Picoseconds;

/// How far a CPU may run ahead of the one that is furthest behind.
const TURN: Picoseconds = 1_000_000;
/// While the others are halted. One that is woken must wait for the end of this.
const LONE_TURN: Picoseconds = 5_000_000;
/// A CPU that has not had its turns for this long is taken to have waited.
pub(super) const LONGEST_LAG: Picoseconds = 20_000_000;

#[derive(Clone, Copy, Default)]
struct State {
    is_awake: bool,
    /// It is likely to read the clock again soon, which would bring it up to whoever has run ahead.
    has_read_clock: bool,
}

pub(super) struct Turns {
    states: Vec<State>,
    /// When the turn of the CPU that runs is over.
    pub end: Picoseconds,
}

impl Turns {
    pub fn new(cpus: usize) -> Self {
        Self { states: vec![State::default(); cpus], end: Picoseconds::MAX }
    }

    fn others_awake<'a>(
        &'a self,
        cpu: usize,
        cores: &'a [Core],
    ) -> impl Iterator<Item = (&'a Core, State)> {
        let all = cores.iter().zip(self.states.iter().copied()).enumerate();
        all.filter(move |(other, (_, state))| *other != cpu && state.is_awake).map(|(_, both)| both)
    }

    pub fn begin(&mut self, cpu: usize, cores: &mut [Core]) {
        let latest = latest(cores);
        let was_awake = std::mem::replace(&mut self.states[cpu].is_awake, true);
        cores[cpu].skip_to(if was_awake { latest.saturating_sub(LONGEST_LAG) } else { latest });
        self.states[cpu].has_read_clock = false;
        let alone =
            if cores.len() == 1 { Picoseconds::MAX } else { cores[cpu].clock() + LONE_TURN };
        let limit = |(core, state): (&Core, State)| {
            core.clock() + if state.has_read_clock { 0 } else { TURN }
        };
        self.end = self.others_awake(cpu, cores).map(limit).min().unwrap_or(alone);
    }

    pub fn extend(&mut self, core: &Core) {
        let is_alone = self.states.iter().filter(|state| state.is_awake).count() < 2;
        self.end = core.clock() + if is_alone { LONE_TURN } else { TURN / 8 };
    }

    /// The CPU lets those that are behind catch up, so that they see what it does next no sooner.
    pub fn after_reading_clock(&mut self, cpu: usize, cores: &[Core]) {
        self.states[cpu].has_read_clock = true;
        self.end =
            self.others_awake(cpu, cores).map(|(core, _)| core.clock()).fold(self.end, u64::min);
    }

    pub fn halt(&mut self, cpu: usize) {
        self.states[cpu].is_awake = false;
    }

    /// No CPU will ask for a line before this.
    pub fn earliest(&self, cores: &[Core]) -> Picoseconds {
        let (latest, awake) = (latest(cores), self.others_awake(usize::MAX, cores));
        let lagging = awake.map(|(core, _)| core.now).min().unwrap_or(latest);
        lagging
            .max(cores.iter().map(|core| core.now).max().unwrap_or(0).saturating_sub(LONGEST_LAG))
    }
}

pub(super) fn latest(cores: &[Core]) -> Picoseconds {
    cores.iter().map(Core::clock).max().unwrap_or(0)
}
