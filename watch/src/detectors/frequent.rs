//! Finds the keys that come often within a window of time.

use rustc_hash::FxHashMap;

const SLOT_BITS: u32 = 16;
/// Clearing the slots is worth its time only after this many keys.
const CLEAR_AFTER: u32 = 1 << 12;

/// Keys share rough counters, and are counted one by one only once theirs has passed a gate. So a
/// count is never too high, and too low by an eighth of the limit at most.
pub(super) struct Frequent {
    pub limit: u32,
    window: u64,
    ends_at: u64,
    gate: u8,
    seen: u32,
    rough: Box<[u8; 1 << SLOT_BITS]>,
    exact: FxHashMap<u64, u32>,
}

impl Frequent {
    pub fn new(limit: u32, window: u64) -> Self {
        let gate = u8::try_from(limit / 8).unwrap_or(u8::MAX);
        let (rough, exact) = (Box::new([0; 1 << SLOT_BITS]), FxHashMap::default());
        Self { limit, window, ends_at: 0, gate, seen: 0, rough, exact }
    }

    /// True once in a window for each key that reaches the limit.
    #[inline(always)]
    pub fn reaches_limit(&mut self, key: u64, cycle: u64) -> bool {
        if cycle >= self.ends_at {
            self.begin_window(cycle);
        }
        self.seen = self.seen.wrapping_add(1);
        let slot = key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - SLOT_BITS);
        let rough = &mut self.rough[slot as usize];
        if *rough < self.gate {
            *rough += 1;
            return false;
        }
        self.count(key) == self.limit
    }

    #[inline(never)]
    fn count(&mut self, key: u64) -> u32 {
        let count = self.exact.entry(key).or_default();
        *count = count.saturating_add(1);
        *count
    }

    #[cold]
    fn begin_window(&mut self, cycle: u64) {
        self.ends_at = cycle.saturating_add(self.window);
        self.exact = FxHashMap::default();
        if self.seen >= CLEAR_AFTER {
            self.rough.fill(0);
            self.seen = 0;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn among_noise_only_keys_that_reach_the_limit_are_found() {
        let mut random = fastrand::Rng::with_seed(1);
        let hot = [(1, 799), (2, 900), (3, 5000)];
        let mut keys: Vec<u64> = hot.iter().flat_map(|&(key, count)| vec![key; count]).collect();
        keys.extend((0..300_000).map(|_| random.u64(4..)));
        random.shuffle(&mut keys);
        let mut frequent = Frequent::new(800, 1);
        for window in 0..2 {
            let found = keys.iter().filter(|key| frequent.reaches_limit(**key, window));
            assert_eq!(found.collect::<Vec<_>>(), [&3, &2]);
        }
    }
}
