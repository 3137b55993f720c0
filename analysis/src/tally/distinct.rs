//! Estimates how many different keys a stream has (HyperLogLog).

use super::basics::scramble;

/// The standard error is 1.04 over the root of the number of registers, which is a power of two.
#[derive(Clone)]
pub(crate) struct Distinct<const REGISTERS: usize = 8192>(Box<[u8; REGISTERS]>);

impl<const REGISTERS: usize> Default for Distinct<REGISTERS> {
    fn default() -> Self {
        Self(Box::new([0; REGISTERS]))
    }
}

impl<const REGISTERS: usize> Distinct<REGISTERS> {
    #[inline]
    pub fn add(&mut self, key: u64) {
        let hash = scramble(key);
        let register = &mut self.0[(hash >> (64 - REGISTERS.ilog2())) as usize];
        *register = (*register).max(hash.trailing_zeros() as u8 + 1);
    }

    pub fn merge(&mut self, other: &Self) {
        self.0.iter_mut().zip(other.0.iter()).for_each(|(own, other)| *own = *other.max(own));
    }

    pub fn estimate(&self) -> u64 {
        let size = REGISTERS as f64;
        let empty = self.0.iter().filter(|&&rank| rank == 0).count() as f64;
        let from_empty = size * (size / empty).ln();
        if from_empty < 3.0 * size {
            return from_empty.round() as u64;
        }
        let sum: f64 = self.0.iter().map(|&rank| 0.5f64.powi(rank.into())).sum();
        (0.7213 * size * size / sum).round() as u64
    }
}
