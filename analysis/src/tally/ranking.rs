//! Counts by key, for keys that a long trace may have too many of.

use std::cmp::Reverse;
use std::hash::Hash;

use rustc_hash::FxHashMap;

const MOST_KEYS: usize = 400_000;

/// Exact up to `MOST_KEYS`. Beyond that the smaller half of the counts is forgotten each time.
pub(crate) struct Ranking<K> {
    counts: FxHashMap<K, u64>,
    /// No count is short by more than this.
    shortfall: u64,
}

impl<K> Default for Ranking<K> {
    fn default() -> Self {
        Self { counts: FxHashMap::default(), shortfall: 0 }
    }
}

impl<K: Copy + Hash + Ord> Ranking<K> {
    #[inline]
    pub fn add(&mut self, key: K, count: u64) {
        *self.counts.entry(key).or_default() += count;
        if self.counts.len() > MOST_KEYS {
            self.forget();
        }
    }

    #[cold]
    fn forget(&mut self) {
        let mut counts: Vec<u64> = self.counts.values().copied().collect();
        let median = *counts.select_nth_unstable(MOST_KEYS / 2).1;
        self.counts.retain(|_, count| *count > median);
        self.shortfall += median;
    }

    /// Largest first.
    pub fn top(&self, limit: usize) -> Vec<(K, u64)> {
        let mut all: Vec<(K, u64)> =
            self.counts.iter().map(|(&key, &count)| (key, count)).collect();
        let order = |&(key, count): &(K, u64)| (Reverse(count), key);
        if limit < all.len() {
            all.select_nth_unstable_by_key(limit, order);
            all.truncate(limit);
        }
        all.sort_unstable_by_key(order);
        all
    }

    /// A sentence for the reader, if the counts of `what` are not exact.
    pub fn caveat(&self, what: &str) -> Option<String> {
        let shortfall = self.shortfall;
        (shortfall > 0).then(|| {
            format!("There were too many {what} to keep: each count may be short by {shortfall}.")
        })
    }
}
