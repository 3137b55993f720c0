//! What an access to each tier costs.

/// Nanoseconds. Pairs are for a read and a write.
#[derive(Clone, Copy)]
pub(super) struct Costs {
    pub fast: f64,
    pub slow: [f64; 2],
    pub page_move: f64,
}

impl Costs {
    /// What these reads and writes gain by being in the fast tier.
    pub fn saving(&self, counts: [u64; 2]) -> f64 {
        counts.iter().zip(self.slow).map(|(&count, slow)| count as f64 * (slow - self.fast)).sum()
    }
}
