//! Cuts a stretch of records into runs that lie in one frame.

use std::arch::x86_64::*;

use hmtt_protocol::{BusRecord, PAGE_SHIFT};

use super::STRETCH;

const BITS: usize = u64::BITS as usize;

/// Where each run starts, and after them the end: the position in the low half, and the number of
/// writes before it in the high half.
pub(super) type Starts = [u32; STRETCH + 1];

/// Returns the number of runs.
pub(super) fn find(records: &[BusRecord], starts: &mut Starts) -> usize {
    assert!(records.len() <= STRETCH);
    let mut found = Found { count: 0, place: 0, previous: u64::MAX };
    let mut rest = records;
    if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("popcnt") {
        let whole;
        (whole, rest) = records.as_chunks();
        // SAFETY: the CPU has both features.
        unsafe { found.add_many(whole, starts) };
    }
    found.add_singly(rest, starts);
    starts[found.count] = found.place;
    found.count
}

struct Found {
    count: usize,
    place: u32,
    /// The last record's frame.
    previous: u64,
}

impl Found {
    /// Has no branch that depends on the records.
    #[inline(always)]
    fn add_singly(&mut self, records: &[BusRecord], starts: &mut Starts) {
        for record in records {
            let frame = record.word >> PAGE_SHIFT;
            starts[self.count % STRETCH] = self.place;
            self.count += usize::from(frame != self.previous);
            self.place += 1 + ((record.word as u32 & 1) << 16);
            self.previous = frame;
        }
    }

    #[target_feature(enable = "avx2,popcnt")]
    fn add_many(&mut self, chunks: &[[BusRecord; BITS]], starts: &mut Starts) {
        let signs = |lanes| _mm256_movemask_pd(_mm256_castsi256_pd(lanes)) as u64;
        for chunk in chunks {
            let mut last = _mm256_set1_epi64x(self.previous as i64);
            let (mut same, mut writes) = (0, 0);
            for (four, shift) in chunk.as_chunks::<4>().0.iter().zip((0..).step_by(4)) {
                let [a, b, c, d] = four.map(|record| record.word as i64);
                let words = _mm256_setr_epi64x(a, b, c, d);
                let frames = _mm256_srli_epi64::<{ PAGE_SHIFT as i32 }>(words);
                let rotated = _mm256_permute4x64_epi64::<0b10_01_00_11>(frames);
                let before = _mm256_blend_epi32::<0b11>(rotated, last);
                last = rotated;
                same |= signs(_mm256_cmpeq_epi64(frames, before)) << shift;
                writes |= signs(_mm256_slli_epi64::<63>(words)) << shift;
            }
            let mut firsts: u64 = !same;
            while firsts != 0 {
                let position = firsts.trailing_zeros();
                let earlier = (writes & !(u64::MAX << position)).count_ones();
                starts[self.count % STRETCH] = self.place + position + (earlier << 16);
                self.count += 1;
                firsts &= firsts - 1;
            }
            self.place += BITS as u32 + (writes.count_ones() << 16);
            self.previous = chunk[BITS - 1].word >> PAGE_SHIFT;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_at_a_time_give_the_runs_of_one_at_a_time() {
        let mut random = fastrand::Rng::with_seed(1);
        for length in (0..=STRETCH).rev().step_by(7) {
            let word = |_| BusRecord { word: random.u64(..5000), ..BusRecord::default() };
            let records: Vec<BusRecord> = (0..length).map(word).collect();
            let (mut quick, mut plain) = ([0; STRETCH + 1], [0; STRETCH + 1]);
            let mut found = Found { count: 0, place: 0, previous: u64::MAX };
            found.add_singly(&records, &mut plain);
            plain[found.count] = found.place;
            assert_eq!(find(&records, &mut quick), found.count);
            assert_eq!(quick[..=found.count], plain[..=found.count]);
        }
    }
}
