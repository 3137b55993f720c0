//! The distance that an object's reads usually keep, in bytes.
//!
//! The bus shows whole lines, so a stride of 496 bytes shows as steps of 8, 8, 8 and 7 lines. Steps
//! within one line of each other are taken together, and their mean is the stride.

use hmtt_protocol::{LINE_SHIFT, LINE_SIZE, VirtAddr};

const CANDIDATES: usize = 4;
const FEWEST_STEPS: u64 = 32;
/// A walk in order skips the odd line that the cache still has, which lengthens its mean step.
const IN_ORDER_LINES: f64 = 1.1;

#[derive(Clone, Copy, Default)]
struct Candidate {
    step: i64,
    /// Its steps, less those that matched no candidate since. At zero it gives up its place.
    lead: u64,
    steps: u64,
    sum: i64,
}

#[derive(Clone, Default)]
pub struct Strides {
    line: i64,
    steps: u64,
    candidates: [Candidate; CANDIDATES],
}

impl Strides {
    #[inline]
    pub fn see(&mut self, address: VirtAddr) {
        let line = (address.0 >> LINE_SHIFT) as i64;
        let step = line - std::mem::replace(&mut self.line, line);
        self.steps += 1;
        self.add(Candidate { step, lead: 1, steps: 1, sum: step });
    }

    pub fn merge(&mut self, other: &Self) {
        self.steps += other.steps;
        other.candidates.into_iter().filter(|one| one.lead > 0).for_each(|one| self.add(one));
    }

    #[inline]
    fn add(&mut self, mut new: Candidate) {
        let is_alike = |old: &&mut Candidate| old.lead > 0 && old.step.abs_diff(new.step) <= 1;
        if let Some(old) = self.candidates.iter_mut().find(is_alike) {
            (old.lead, old.steps) = (old.lead + new.lead, old.steps + new.steps);
            old.sum = old.sum.saturating_add(new.sum);
            return;
        }
        let weakest = self.candidates.iter().map(|old| old.lead).fold(new.lead, u64::min);
        self.candidates.iter_mut().for_each(|old| old.lead -= weakest);
        new.lead -= weakest;
        if let Some(free) = self.candidates.iter_mut().find(|old| old.lead == 0) {
            *free = new;
        }
    }

    /// The stride of more than half of the reads, if there is one. Negative for a walk downwards.
    pub fn bytes(&self) -> Option<i64> {
        let best = self.candidates.iter().max_by_key(|candidate| candidate.steps)?;
        // A stray step may have opened a candidate that took only one of the stride's two steps.
        let mean = |candidate: &Candidate| candidate.sum as f64 / candidate.steps as f64;
        let near = self.candidates.iter().filter(|other| (mean(other) - mean(best)).abs() < 1.05);
        let (steps, sum) =
            near.fold((0, 0.0), |all, one| (all.0 + one.steps, all.1 + one.sum as f64));
        let lines = sum / steps as f64;
        if steps < FEWEST_STEPS || 2 * steps <= self.steps || lines.abs() < 0.9 {
            return None;
        }
        let lines = if lines.abs() < IN_ORDER_LINES { lines.signum() } else { lines };
        let bytes = lines * LINE_SIZE as f64;
        // Nearly every stride is a whole number of words, and the mean is not exact.
        let words = (bytes / 8.0).round() * 8.0;
        Some(if (bytes - words).abs() < 1.5 { words } else { bytes.round() } as i64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stride(addresses: impl Iterator<Item = u64>) -> Option<i64> {
        let mut strides = Strides::default();
        addresses.for_each(|address| strides.see(VirtAddr(address & !(LINE_SIZE - 1))));
        strides.bytes()
    }

    #[test]
    fn a_stride_is_found_to_the_byte_from_whole_lines() {
        for bytes in [64, 100, 496, 4096, 1_000_003] {
            let sweeps =
                (0..5).flat_map(|column| (0..1000).map(move |row| 8 * column + row * bytes));
            assert_eq!(stride(sweeps.clone()), Some(bytes as i64));
            assert_eq!(stride(sweeps.rev()), Some(-(bytes as i64)));
        }
    }

    #[test]
    fn random_reads_have_no_stride() {
        let mut random = fastrand::Rng::with_seed(1);
        assert_eq!(stride((0..10_000).map(|_| random.u64(..1 << 20))), None);
    }
}
