//! Counts in classes that double in width.

use crate::Cell;
use crate::findings::row;

#[derive(Clone)]
pub(crate) struct Histogram([u64; 65]);

impl Default for Histogram {
    fn default() -> Self {
        Self([0; 65])
    }
}

impl Histogram {
    #[inline]
    pub fn add(&mut self, value: u64) {
        self.add_many(value, 1);
    }

    #[inline]
    pub fn add_many(&mut self, value: u64, count: u64) {
        self.0[(u64::BITS - value.leading_zeros()) as usize] += count;
    }

    /// The classes that are not empty, as `from`, `below`, the count and its share.
    pub fn rows(&self, bound: fn(u64) -> Cell) -> Vec<Vec<Cell>> {
        let total = self.0.iter().sum();
        let classes = self.0.iter().enumerate().filter(|(_, count)| **count > 0);
        let row = |(bits, &count): (usize, &u64)| {
            let below = 1u128 << bits;
            let (from, below) = ((below / 2) as u64, u64::try_from(below).unwrap_or(u64::MAX));
            row![bound(from), bound(below), count, Cell::share(count, total)]
        };
        classes.map(row).collect()
    }
}
