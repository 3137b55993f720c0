//! Finds the keys that come often within a window of time.

use hmtt_protocol::BusRecord;
use rustc_hash::FxHashMap;

const SLOT_BITS: u32 = 16;
/// Clearing the slots is worth its time only after this many keys.
const CLEAR_AFTER: usize = 1 << 12;

/// Keys share rough counters, and are counted one by one only once theirs has passed a gate. So a
/// count is never too high, and too low by an eighth of the limit at most.
pub(super) struct Frequent {
    pub limit: u32,
    window: u64,
    ends_at: u64,
    gate: u8,
    seen: usize,
    rough: Box<[u8; 1 << SLOT_BITS]>,
    exact: FxHashMap<u64, u32>,
    /// Both hold positions in the last scan, each with its key.
    keys: Vec<(usize, u64)>,
    findings: Vec<(usize, u64)>,
}

#[inline(always)]
fn slot(key: u64) -> usize {
    (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - SLOT_BITS)) as usize
}

impl Frequent {
    pub fn new(limit: u32, window: u64) -> Self {
        Self {
            limit,
            window,
            ends_at: 0,
            gate: u8::try_from(limit / 8).unwrap_or(u8::MAX),
            seen: 0,
            rough: Box::new([0; 1 << SLOT_BITS]),
            exact: FxHashMap::default(),
            keys: Vec::new(),
            findings: Vec::new(),
        }
    }

    /// `key_of` gives a record's key, and whether it counts. Says whether there are findings.
    ///
    /// Whether a record counts, or passes the gate, is not to be predicted. So each step keeps the
    /// records for the next without a branch.
    #[inline(always)]
    pub fn scan(
        &mut self,
        records: &[BusRecord],
        mut key_of: impl FnMut(&BusRecord) -> (u64, bool),
    ) -> bool {
        let mut keys = std::mem::take(&mut self.keys);
        keys.resize(keys.len().max(records.len()), (0, 0));
        let mut kept = 0;
        for (position, record) in records.iter().enumerate() {
            let (key, counts) = key_of(record);
            prefetch_index::prefetch_index(&self.rough[..], slot(key));
            keys[kept] = (position, key);
            kept += usize::from(counts);
        }
        self.findings.clear();
        let mut rest = &mut keys[..kept];
        while let Some((&(first, _), later)) = rest.split_first() {
            if records[first].cycle.0 >= self.ends_at {
                self.begin_window(records[first].cycle.0);
            }
            let count = 1 + later.partition_point(|&(at, _)| records[at].cycle.0 < self.ends_at);
            let in_window;
            (in_window, rest) = rest.split_at_mut(count);
            self.count(in_window);
        }
        self.keys = keys;
        !self.findings.is_empty()
    }

    /// The records with which a key reached the limit, which it does once in a window.
    pub fn findings(&self) -> &[(usize, u64)] {
        &self.findings
    }

    fn count(&mut self, keys: &mut [(usize, u64)]) {
        self.seen += keys.len();
        let (rough, gate, mut kept) = (&mut *self.rough, self.gate, 0);
        for number in 0..keys.len() {
            let counter = &mut rough[slot(keys[number].1)];
            let has_passed = *counter >= gate;
            *counter += u8::from(!has_passed);
            keys[kept] = keys[number];
            kept += usize::from(has_passed);
        }
        for &(position, key) in &keys[..kept] {
            let count = self.exact.entry(key).or_default();
            *count = count.saturating_add(1);
            if *count == self.limit {
                self.findings.push((position, key));
            }
        }
    }

    #[cold]
    fn begin_window(&mut self, cycle: u64) {
        self.ends_at = cycle.saturating_add(self.window);
        // The next window is likely to need as much room as this one, and no more.
        let used = self.exact.len();
        self.exact.clear();
        self.exact.shrink_to(used);
        if self.seen >= CLEAR_AFTER {
            self.rough.fill(0);
            self.seen = 0;
        }
    }
}

#[cfg(test)]
mod tests {
    use hmtt_protocol::Cycles;

    use super::*;

    #[test]
    fn among_noise_only_keys_that_reach_the_limit_are_found() {
        let mut random = fastrand::Rng::with_seed(1);
        let hot = [(1, 799), (2, 900), (3, 5000)];
        let mut keys: Vec<u64> = hot.iter().flat_map(|&(key, count)| vec![key; count]).collect();
        keys.extend((0..300_000).map(|_| random.u64(4..)));
        random.shuffle(&mut keys);
        let window = |cycle| keys.iter().map(move |&word| BusRecord { cycle: Cycles(cycle), word });
        let (records, mut frequent) =
            (Vec::from_iter((0..2).flat_map(window)), Frequent::new(800, 1));
        assert!(frequent.scan(&records, |record| (record.word, true)));
        assert_eq!(Vec::from_iter(frequent.findings().iter().map(|(_, key)| *key)), [3, 2, 3, 2]);
    }
}
