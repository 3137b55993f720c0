//! Reuse distance: how many different lines came between two appearances of one line.
//!
//! Only lines whose hash starts with enough zeros are followed, and distances are scaled up to
//! match. The sample is halved whenever it outgrows its memory or takes too much of the time.

use rustc_hash::FxHashMap;

use super::basics::scramble;

const MOST_LINES: usize = 1 << 18;
/// A sample that is this small is not halved to save time.
const FEWEST_LINES: usize = 1 << 13;
/// How many appearances one sampling rate has room for.
const CLOCK_TICKS: usize = 1 << 19;
const WORD: usize = u64::BITS as usize;
const WORDS: usize = CLOCK_TICKS / WORD;

/// A set of ticks that can say how many come before one.
struct Ticks {
    bits: Vec<u64>,
    /// A Fenwick tree of how many each word has.
    tree: Vec<u32>,
}

#[derive(Default)]
pub(crate) struct ReuseSampler {
    halvings: u32,
    last_seen: FxHashMap<u64, u32>,
    /// The values of `last_seen`.
    ticks: Ticks,
    clock: u32,
}

pub(crate) struct Reuse {
    /// In lines; `None` at a line's first appearance.
    pub distance: Option<u64>,
    /// How many appearances this one stands for.
    pub weight: u64,
}

impl Default for Ticks {
    fn default() -> Self {
        Self { bits: vec![0; WORDS], tree: vec![0; WORDS + 1] }
    }
}

impl Ticks {
    /// Adds the tick, or takes it out if it is there.
    fn toggle(&mut self, tick: u32) {
        let (word, bit) = (tick as usize / WORD, 1 << (tick as usize % WORD));
        self.bits[word] ^= bit;
        let change = if self.bits[word] & bit == 0 { -1 } else { 1 };
        let mut node = word + 1;
        while node <= WORDS {
            self.tree[node] = self.tree[node].wrapping_add_signed(change);
            node += 1 << node.trailing_zeros();
        }
    }

    fn before(&self, tick: u32) -> u32 {
        let (mut node, bit) = (tick as usize / WORD, 1 << (tick as usize % WORD));
        let mut sum = (self.bits[node] & (bit - 1)).count_ones();
        while node > 0 {
            sum += self.tree[node];
            node &= node - 1;
        }
        sum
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
        (hash <= u64::MAX >> self.halvings).then(|| self.follow(hash))
    }

    fn follow(&mut self, hash: u64) -> Reuse {
        let weight = self.period();
        let distance = self.last_seen.insert(hash, self.clock).map(|tick| {
            self.ticks.toggle(tick);
            (self.last_seen.len() as u64 - 1 - u64::from(self.ticks.before(tick))) * weight
        });
        self.ticks.toggle(self.clock);
        self.clock += 1;
        if self.clock as usize == CLOCK_TICKS || self.last_seen.len() > MOST_LINES {
            self.restart_clock();
        }
        Reuse { distance, weight }
    }

    /// Numbers the lines that stay from 0, in the order in which they were last seen.
    #[cold]
    fn restart_clock(&mut self) {
        if self.last_seen.len() > FEWEST_LINES {
            self.halvings += 1;
            let dropped = self.last_seen.extract_if(|&hash, _| hash > u64::MAX >> self.halvings);
            dropped.for_each(|(_, tick)| self.ticks.toggle(tick));
        }
        self.last_seen.values_mut().for_each(|tick| *tick = self.ticks.before(*tick));
        self.clock = self.last_seen.len() as u32;
        self.ticks = Ticks::default();
        (0..self.clock).for_each(|tick| self.ticks.toggle(tick));
    }
}
