//! Puts records in order of time.
//!
//! In each round perf empties every CPU's buffer in turn. So once a round ends, no record is still
//! to come that is older than the newest of the round before.

use std::collections::BTreeMap;

use super::record::Record;

/// Past this many bytes the oldest record leaves early, for files that have no rounds.
const MAX_WAITING: usize = 128 << 20;

#[derive(Default)]
pub(super) struct Order {
    /// By time and arrival, each with its size.
    waiting: BTreeMap<(u64, u64), (Record, usize)>,
    size: usize,
    arrived: u64,
    newest: u64,
    newest_of_last_round: Option<u64>,
    settled: Option<u64>,
}

impl Order {
    /// A record without a time follows those that came before it.
    pub fn push(&mut self, time: Option<u64>, record: Record, size: usize) {
        let (time, size) = (time.unwrap_or(self.newest), size + 2 * size_of::<Record>());
        self.waiting.insert((time, self.arrived), (record, size));
        self.size += size;
        self.arrived += 1;
        self.newest = self.newest.max(time);
    }

    pub fn end_round(&mut self) {
        self.settled = self.newest_of_last_round.replace(self.newest);
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    pub fn pop(&mut self, has_ended: bool) -> Option<Record> {
        let must = has_ended || self.size > MAX_WAITING;
        let oldest = self.waiting.first_entry()?;
        let (record, size) =
            (must || Some(oldest.key().0) <= self.settled).then(|| oldest.remove())?;
        self.size -= size;
        Some(record)
    }
}
