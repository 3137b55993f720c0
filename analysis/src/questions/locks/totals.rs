//! What is counted for a lock, or for any set of acquisitions.

use crate::tally::Merge;

#[derive(Clone, Copy, Default)]
pub(super) struct Totals {
    pub acquisitions: u64,
    pub contended: u64,
    pub wait: u64,
    pub longest_wait: u64,
    pub hold: u64,
    pub longest_hold: u64,
}

impl Merge for Totals {
    fn merge(&mut self, other: &Self) {
        self.acquisitions += other.acquisitions;
        self.contended += other.contended;
        self.wait = self.wait.saturating_add(other.wait);
        self.hold = self.hold.saturating_add(other.hold);
        self.longest_wait = self.longest_wait.max(other.longest_wait);
        self.longest_hold = self.longest_hold.max(other.longest_hold);
    }
}

impl Totals {
    pub fn of_wait(wait: u64) -> Self {
        let contended = u64::from(wait > 0);
        Self { acquisitions: 1, contended, wait, longest_wait: wait, ..Self::default() }
    }
}
