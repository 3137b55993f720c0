//! The two inner loops over a trace, each in the quickest form that the CPU has. Both go on from
//! `progress` and stop before the first record that needs a closer look.

#[cfg(target_arch = "x86_64")]
mod avx2;
mod portable;

use hmtt_protocol::BusRecord;
use hmtt_protocol::packed::Hole;

pub(super) use portable::{Progress, Raw, Sequence, Window};

/// Adds up accesses and cycles, until a record may be a tag or is out of sequence.
pub(super) fn sum(chunk: &[Raw], window: Window, sequence: Sequence, progress: &mut Progress) {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("popcnt") {
        // SAFETY: the CPU has the features.
        unsafe { avx2::sum(chunk, window, sequence, progress) };
    }
    portable::sum(chunk, window, sequence, progress);
}

/// Decodes accesses until a record may be a tag. `out` is as long as `chunk`, and what it holds
/// after the accesses means nothing.
pub(super) fn decode(
    chunk: &[Raw],
    window: Window,
    hole: Hole,
    progress: &mut Progress,
    out: &mut [BusRecord],
) {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("popcnt") {
        // SAFETY: the CPU has the features.
        unsafe { avx2::decode(chunk, window, hole, progress, out) };
    }
    portable::decode(chunk, window, hole, progress, out);
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Idle records, and addresses at the edges of the window, the hole and the format.
    fn random_chunk(random: &mut fastrand::Rng, edges: &[u64], sequence: Sequence) -> Vec<Raw> {
        let idle_share = random.u8(..);
        let record = |index| {
            let line = match random.u8(..) {
                0..4 => (edges[random.usize(..edges.len())] / 64).wrapping_sub(random.u64(..2)),
                _ => random.u64(..),
            };
            let fields = (line % (1 << 31)) | random.u64(..512) << 31;
            let fields = if random.u8(..) < idle_share { fields & 1 << 31 } else { fields };
            let number = sequence.at(index) ^ u8::from(random.u8(..) == 0);
            *(fields | u64::from(number) << 40).to_le_bytes().first_chunk().unwrap()
        };
        (0..300).map(record).collect()
    }

    #[test]
    fn the_quickest_loops_equal_the_portable_ones() {
        let mut random = fastrand::Rng::with_seed(1);
        let bounds = [0, 4096, 2 << 30, 100 << 30, 128 << 30, 1 << 51];
        for _ in 0..1000 {
            let mut bound = || bounds[random.usize(..bounds.len())];
            let window = Window { start: bound(), size: 192 << 20 };
            let hole = Hole { start: bound(), size: bound() };
            let sequence = Sequence { first: random.u8(..), step: random.u8(..2) };
            let edges = [0, window.start, window.start + window.size, hole.start];
            let chunk = random_chunk(&mut random, &edges, sequence);
            let records = random.usize(..20);
            let start = Progress { records, accesses: records / 2, cycle: random.u64(..1 << 60) };

            let (mut quick, mut plain) = (start, start);
            sum(&chunk, window, sequence, &mut quick);
            portable::sum(&chunk, window, sequence, &mut plain);
            assert_eq!(quick, plain);

            let (mut quick, mut plain) = (start, start);
            let [mut quick_out, mut plain_out] = [[BusRecord::default(); 300]; 2];
            decode(&chunk, window, hole, &mut quick, &mut quick_out);
            portable::decode(&chunk, window, hole, &mut plain, &mut plain_out);
            assert_eq!(quick, plain);
            assert_eq!(quick_out[..quick.accesses], plain_out[..plain.accesses]);
        }
    }
}
