//! The distances that reads keep from each other, in bytes.
//!
//! The bus shows whole lines, so a stride of 496 bytes shows as steps of 8, 8, 8 and 7 lines. A read
//! keeps a stride if its step is within one line of the step before, and is counted under the sum of
//! the two. An even sum is a stride of whole lines; an odd one shows that the stride lies in between.

use std::cmp::Reverse;
use std::hint::select_unpredictable;

use hmtt_protocol::LINE_SIZE;

use crate::tally::scramble;

const NEIGHBOURHOODS: usize = 1 << 10;
/// Lines in a neighbourhood: 256 KiB.
const NEIGHBOURHOOD_SHIFT: u32 = 12;
/// Sums from 0 to below this are counted without a branch.
const SHORT: usize = 8;
const CANDIDATES: usize = 8;
/// Fewer reads may keep a stride by chance.
const FEWEST_READS: u64 = 32;
/// A neighbouring sum with less than one part in this many is a stray, and no part of the stride.
const STRAY: u64 = 50;
/// A walk in order skips the odd line that the cache still has, which lengthens its mean step.
const IN_ORDER_LINES: f64 = 1.1;

#[derive(Clone, Copy, Default)]
pub(crate) struct Walk {
    line: u64,
    step: i64,
}

impl Walk {
    /// Moves on to `line`, and returns the step before and this one.
    #[inline(always)]
    pub fn step_to(&mut self, line: u64) -> [i64; 2] {
        let steps = [self.step, line.wrapping_sub(self.line) as i64];
        *self = Self { line, step: steps[1] };
        steps
    }
}

/// Follows the walk in each neighbourhood of addresses that was lately in use, which tells apart
/// several walks that one object has at once.
pub struct Neighbourhoods(Box<[Walk; NEIGHBOURHOODS]>);

impl Default for Neighbourhoods {
    fn default() -> Self {
        Self(Box::new([Walk::default(); NEIGHBOURHOODS]))
    }
}

impl Neighbourhoods {
    /// Lines in different `space`s are never neighbours.
    #[inline(always)]
    pub(crate) fn around(&mut self, line: u64, space: u32) -> &mut Walk {
        let key = (line >> NEIGHBOURHOOD_SHIFT) ^ u64::from(space) << 40;
        &mut self.0[scramble(key) as usize % NEIGHBOURHOODS]
    }
}

#[derive(Clone, Copy, Default)]
struct Candidate {
    sum: i64,
    reads: u64,
    /// Its reads, less those that matched no candidate since. At zero it gives up its place.
    lead: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stride {
    /// Negative for a walk downwards.
    pub bytes: i64,
    pub reads: u64,
}

/// The strides of one object, site or the like.
#[derive(Clone, Default)]
pub struct Strides {
    /// All its reads as one walk, which finds the strides that are longer than a neighbourhood.
    walk: Walk,
    reads: u64,
    short: [u64; SHORT],
    long: [Candidate; CANDIDATES],
}

impl Strides {
    /// Takes a read of the line of this number. `space` tells these strides from the others that
    /// share `neighbourhoods`.
    #[inline(always)]
    pub fn see(
        &mut self,
        line: u64,
        (neighbourhoods, space): (&mut Neighbourhoods, u32),
        is_counted: bool,
    ) {
        let is_kept = |[before, now]: [i64; 2]| before.abs_diff(now) <= 1;
        let whole = self.walk.step_to(line);
        let nearby = neighbourhoods.around(line, space).step_to(line);
        let sum = select_unpredictable(is_kept(whole), whole[0] + whole[1], nearby[0] + nearby[1]);
        let has_stride = (is_kept(whole) | is_kept(nearby)) & is_counted;
        self.reads += u64::from(is_counted);
        match self.short.get_mut(select_unpredictable(has_stride, sum, 0) as usize) {
            Some(reads) => *reads += u64::from(has_stride),
            None => self.add(Candidate { sum, reads: 1, lead: 1 }),
        }
    }

    #[inline]
    fn add(&mut self, mut new: Candidate) {
        if let Some(old) = self.long.iter_mut().find(|old| old.sum == new.sum) {
            old.reads += new.reads;
            old.lead += new.lead;
            return;
        }
        let weakest = self.long.iter().map(|old| old.lead).fold(new.lead, u64::min);
        self.long.iter_mut().for_each(|old| old.lead -= weakest);
        new.lead -= weakest;
        let free = self.long.iter_mut().filter(|old| old.lead == 0);
        if let Some(place) = free.min_by_key(|old| old.reads) {
            *place = new;
        }
    }

    pub fn merge(&mut self, other: &Self) {
        self.reads += other.reads;
        self.short.iter_mut().zip(other.short).for_each(|(own, other)| *own += other);
        other.long.into_iter().filter(|one| one.reads > 0).for_each(|one| self.add(one));
    }

    /// The commonest first.
    pub fn list(&self) -> Vec<Stride> {
        let long = self.long.iter().map(|candidate| (candidate.sum, candidate.reads));
        let mut sums: Vec<_> = (0..).zip(self.short).chain(long).filter(|it| it.1 > 0).collect();
        sums.sort_by_key(|&(sum, reads)| (Reverse(reads), sum));
        let mut strides: Vec<Stride> = Vec::new();
        while !sums.is_empty() {
            let (sum, own) = sums.remove(0);
            let is_partner =
                |&(other, reads): &(i64, u64)| other.abs_diff(sum) == 1 && reads * STRAY >= own;
            let partner = sums.iter().position(is_partner).map(|index| sums.remove(index));
            let (other, more) = partner.unwrap_or((sum, 0));
            let reads = own + more;
            let mean = sum as f64 + (other - sum) as f64 * more as f64 / reads as f64;
            let bytes = to_bytes(mean / 2.0);
            match strides.iter_mut().find(|stride| stride.bytes == bytes) {
                Some(stride) => stride.reads += reads,
                None => strides.push(Stride { bytes, reads }),
            }
        }
        strides.retain(|stride| stride.reads >= FEWEST_READS);
        strides.sort_by_key(|stride| Reverse(stride.reads));
        strides
    }

    /// The stride of more than half of the reads, if there is one and it moves.
    pub fn usual_bytes(&self) -> Option<i64> {
        let best = *self.list().first()?;
        (2 * best.reads > self.reads && best.bytes != 0).then_some(best.bytes)
    }
}

fn to_bytes(lines: f64) -> i64 {
    let lines = if lines.abs() < IN_ORDER_LINES { lines.round() } else { lines };
    let bytes = lines * LINE_SIZE as f64;
    // Nearly every stride is a whole number of words, and the mean is not exact.
    let words = (bytes / 8.0).round() * 8.0;
    (if (bytes - words).abs() < 1.5 { words } else { bytes.round() }) as i64
}

#[cfg(test)]
mod tests {
    use super::*;

    fn strides(addresses: impl Iterator<Item = u64>) -> Strides {
        let (mut strides, mut neighbourhoods) = (Strides::default(), Neighbourhoods::default());
        addresses.for_each(|at| strides.see(at / LINE_SIZE, (&mut neighbourhoods, 0), true));
        strides
    }

    #[test]
    fn a_stride_is_found_to_the_byte_from_whole_lines() {
        for bytes in [64, 100, 496, 4096, 1_000_003] {
            let sweeps =
                (0..5).flat_map(|column| (0..1000).map(move |row| 8 * column + row * bytes));
            assert_eq!(strides(sweeps.clone()).usual_bytes(), Some(bytes as i64));
            assert_eq!(strides(sweeps.rev()).usual_bytes(), Some(-(bytes as i64)));
        }
    }

    #[test]
    fn two_strides_that_follow_each_other_are_not_averaged() {
        let walks = (0..2000).map(|step| 512 * step).chain((0..1000).map(|step| 448 * step));
        let found = strides(walks).list().into_iter().map(|stride| stride.bytes);
        assert_eq!(Vec::from_iter(found), [512, 448]);
    }

    #[test]
    fn walks_that_take_turns_keep_their_stride() {
        let walks = (0..3000).map(|step| step % 3 * (1 << 30) + step / 3 * 128);
        assert_eq!(strides(walks).usual_bytes(), Some(128));
    }

    #[test]
    fn random_reads_have_no_stride() {
        let mut random = fastrand::Rng::with_seed(1);
        assert_eq!(strides((0..10_000).map(|_| random.u64(..1 << 20))).list(), []);
    }
}
