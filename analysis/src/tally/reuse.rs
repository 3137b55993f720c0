//! Reuse distance: how many different lines came between two appearances of one line.
//!
//! Only lines whose hash starts with enough zeros are followed, and distances are scaled up to
//! match. The sample is halved whenever it outgrows its memory or takes too much of the time.

use rustc_hash::FxHashMap;

use super::scramble;

const MOST_LINES: usize = 1 << 15;
const FEWEST_LINES: usize = 1 << 10;
const CLOCK_TICKS: usize = 4 * MOST_LINES;
/// How often the clock may run out at one sampling rate.
const ROUNDS_PER_RATE: u32 = 4;

pub(crate) struct ReuseSampler {
    halvings: u32,
    rounds: u32,
    last_seen: FxHashMap<u64, u32>,
    /// A Fenwick tree with a one at each line's last tick.
    tree: Vec<i32>,
    clock: u32,
}

pub(crate) struct Reuse {
    /// In lines; `None` at a line's first appearance.
    pub distance: Option<u64>,
    /// How many appearances this one stands for.
    pub weight: u64,
}

impl Default for ReuseSampler {
    fn default() -> Self {
        let tree = vec![0; CLOCK_TICKS + 1];
        Self { halvings: 0, rounds: 0, last_seen: FxHashMap::default(), tree, clock: 0 }
    }
}

impl ReuseSampler {
    /// One line in this many is followed.
    pub fn period(&self) -> u64 {
        1 << self.halvings
    }

    #[inline]
    pub fn see(&mut self, line: u64) -> Option<Reuse> {
        let hash = scramble(line);
        (hash.leading_zeros() >= self.halvings).then(|| self.follow(hash))
    }

    fn follow(&mut self, hash: u64) -> Reuse {
        self.clock += 1;
        let distance = self.last_seen.insert(hash, self.clock).map(|tick| {
            let since = self.last_seen.len() as u64 - self.lines_until(tick);
            self.mark(tick, -1);
            since * self.period()
        });
        self.mark(self.clock, 1);
        let weight = self.period();
        if self.clock as usize == CLOCK_TICKS || self.last_seen.len() > MOST_LINES {
            self.restart_clock();
        }
        Reuse { distance, weight }
    }

    #[cold]
    fn restart_clock(&mut self) {
        self.rounds += 1;
        let lines = self.last_seen.len();
        if lines > MOST_LINES || (self.rounds >= ROUNDS_PER_RATE && lines > 2 * FEWEST_LINES) {
            self.halvings += 1;
            self.rounds = 0;
            self.last_seen.retain(|hash, _| hash.leading_zeros() >= self.halvings);
        }
        let mut ticks: Vec<&mut u32> = self.last_seen.values_mut().collect();
        ticks.sort_unstable();
        self.clock = ticks.len() as u32;
        ticks.into_iter().zip(1..).for_each(|(tick, new)| *tick = new);
        self.tree.fill(0);
        (1..=self.clock).for_each(|tick| self.mark(tick, 1));
    }

    fn mark(&mut self, tick: u32, change: i32) {
        let mut node = tick as usize;
        while node <= CLOCK_TICKS {
            self.tree[node] += change;
            node += 1 << node.trailing_zeros();
        }
    }

    fn lines_until(&self, tick: u32) -> u64 {
        let (mut node, mut sum) = (tick as usize, 0);
        while node > 0 {
            sum += self.tree[node];
            node &= node - 1;
        }
        sum as u64
    }
}
