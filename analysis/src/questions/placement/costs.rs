//! What an access to each tier costs.

use crate::questions::prelude::*;

/// Even an access that no core waits for shares the memory with only about this many others.
const MOST_OVERLAP: u64 = 32;

/// Nanoseconds. Pairs are for a read and a write.
#[derive(Clone, Copy)]
pub(super) struct Costs {
    pub fast: f64,
    pub slow: [f64; 2],
    pub page_move: f64,
    /// Whether the capture says how long cores waited for each access.
    pub has_stalls: bool,
}

impl Costs {
    /// What these reads and writes gain by being in the fast tier, if none overlaps another.
    pub fn saving(&self, counts: [u64; 2]) -> f64 {
        counts.iter().zip(self.slow).map(|(&count, slow)| count as f64 * (slow - self.fast)).sum()
    }

    /// How much of an access's latency holds the program up, in parts of [`MOST_OVERLAP`] nanoseconds.
    #[inline(always)]
    pub fn weight(&self, access: Cursor) -> u64 {
        if self.has_stalls {
            (u64::from(access.stall_ns()) * MOST_OVERLAP).max(self.fast as u64)
        } else {
            1
        }
    }

    /// What reads and writes of these weights gain. A stall grows as the latency does.
    pub fn saving_by_weight(&self, weights: [u64; 2]) -> f64 {
        self.saving(weights)
            / if self.has_stalls { self.fast.max(1.0) * MOST_OVERLAP as f64 } else { 1.0 }
    }
}
