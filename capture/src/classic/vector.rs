//! The common case of both loops over a trace, four records at a time. Each function stops before
//! the first group that has anything special, and does nothing on a CPU without AVX2.

use std::arch::x86_64::*;

use hmtt_protocol::packed::Hole;
use hmtt_protocol::{BusRecord, LINE_SHIFT};

use super::survey::Raw;

pub(super) const GROUP: usize = 4;
const IDLE_CYCLES: i64 = 256;

/// The DIMM addresses that may be tags.
#[derive(Clone, Copy)]
pub(super) struct Window {
    pub start: u64,
    pub size: u64,
}

#[derive(Default)]
pub(super) struct Sums {
    pub records: usize,
    pub idle: usize,
    pub cycles: u64,
}

/// Adds up records whose numbers go from `sequence` by `step`.
pub(super) fn sum(chunk: &[Raw], window: Window, sequence: u8, step: u8) -> Sums {
    if !is_x86_feature_detected!("avx2") {
        return Sums::default();
    }
    // SAFETY: the CPU has the feature.
    unsafe { sum_avx2(chunk, window, sequence.into(), step.into()) }
}

/// Decodes accesses into the front of `out`, and returns how many.
pub(super) fn decode(
    chunk: &[Raw],
    window: Window,
    hole: Hole,
    cycle: u64,
    out: &mut [BusRecord],
) -> usize {
    if !is_x86_feature_detected!("avx2") {
        return 0;
    }
    // SAFETY: the CPU has the feature.
    unsafe { decode_avx2(chunk, window, hole, cycle, out) }
}

/// One record in each 64-bit lane.
struct Group {
    address: __m256i,
    gap: __m256i,
    /// All ones for a read, in the lane's low half.
    read: __m256i,
    sequence: __m256i,
    idle: __m256i,
    may_be_tag: __m256i,
}

impl Group {
    #[inline]
    #[target_feature(enable = "avx2")]
    fn of(raw: &[Raw; GROUP], window: Window) -> Self {
        let bytes = raw.as_flattened();
        // SAFETY: both halves are 16 of the group's 24 bytes, and need no alignment.
        let halves =
            unsafe { _mm256_loadu2_m128i(bytes[8..].as_ptr().cast(), bytes.as_ptr().cast()) };
        let places = [
            0x8080_0504_0302_0100_u64,
            0x8080_0b0a_0908_0706,
            0x8080_0908_0706_0504,
            0x8080_0f0e_0d0c_0b0a,
        ];
        let [a, b, c, d] = places.map(|bytes| bytes as i64);
        let packed = _mm256_shuffle_epi8(halves, _mm256_setr_epi64x(a, b, c, d));
        let line = _mm256_and_si256(packed, all((1 << 31) - 1));
        let address = _mm256_slli_epi64::<{ LINE_SHIFT as i32 }>(line);
        let gap = _mm256_and_si256(_mm256_srli_epi64::<32>(packed), all(0xff));
        let is_below = |bound| _mm256_cmpgt_epi64(all(u64::min(bound, 1 << 62)), address);
        Self {
            address,
            gap,
            read: _mm256_srai_epi32::<31>(packed),
            sequence: _mm256_srli_epi64::<40>(packed),
            idle: _mm256_cmpeq_epi64(_mm256_or_si256(line, gap), _mm256_setzero_si256()),
            may_be_tag: _mm256_andnot_si256(
                is_below(window.start),
                is_below(window.start.saturating_add(window.size)),
            ),
        }
    }
}

#[inline]
#[target_feature(enable = "avx2")]
fn all(value: u64) -> __m256i {
    _mm256_set1_epi64x(value as i64)
}

#[inline]
#[target_feature(enable = "avx2")]
fn any(lanes: __m256i) -> bool {
    _mm256_testz_si256(lanes, lanes) == 0
}

#[inline]
#[target_feature(enable = "avx2")]
fn total(lanes: __m256i) -> i64 {
    let halves = _mm_add_epi64(_mm256_castsi256_si128(lanes), _mm256_extracti128_si256::<1>(lanes));
    _mm_extract_epi64::<0>(halves) + _mm_extract_epi64::<1>(halves)
}

#[target_feature(enable = "avx2")]
fn sum_avx2(chunk: &[Raw], window: Window, sequence: u64, step: u64) -> Sums {
    let [a, b, c, d] = [0, 1, 2, 3].map(|lane| ((sequence + lane * step) % 256) as i64);
    let mut expected = _mm256_setr_epi64x(a, b, c, d);
    let (mut gaps, mut idle, mut records) = (all(0), all(0), 0);
    for raw in chunk.as_chunks().0 {
        let group = Group::of(raw, window);
        if any(_mm256_or_si256(_mm256_xor_si256(group.sequence, expected), group.may_be_tag)) {
            break;
        }
        expected = _mm256_add_epi8(expected, all(GROUP as u64 * step));
        gaps = _mm256_add_epi64(gaps, group.gap);
        idle = _mm256_sub_epi64(idle, group.idle);
        records += GROUP;
    }
    let idle = total(idle);
    Sums { records, idle: idle as usize, cycles: (total(gaps) + IDLE_CYCLES * idle) as u64 }
}

#[target_feature(enable = "avx2")]
fn decode_avx2(
    chunk: &[Raw],
    window: Window,
    hole: Hole,
    cycle: u64,
    out: &mut [BusRecord],
) -> usize {
    let (mut before, mut records) = (all(cycle), 0);
    for (raw, out) in chunk.as_chunks().0.iter().zip(out.as_chunks_mut::<GROUP>().0) {
        let group = Group::of(raw, window);
        if any(_mm256_or_si256(group.idle, group.may_be_tag)) {
            break;
        }
        let pairs = _mm256_add_epi64(group.gap, _mm256_slli_si256::<8>(group.gap));
        let first_pair =
            _mm256_blend_epi32::<0x0f>(_mm256_permute4x64_epi64::<0x55>(pairs), all(0));
        let since = _mm256_add_epi64(pairs, first_pair);
        let cycles = _mm256_add_epi64(before, since);
        before = _mm256_add_epi64(before, _mm256_permute4x64_epi64::<0xff>(since));

        let is_low = _mm256_cmpgt_epi64(all(hole.start.min(1 << 62)), group.address);
        let physical = _mm256_add_epi64(group.address, _mm256_andnot_si256(is_low, all(hole.size)));
        let words = _mm256_or_si256(physical, _mm256_andnot_si256(group.read, all(1)));
        let (even, odd) =
            (_mm256_unpacklo_epi64(cycles, words), _mm256_unpackhi_epi64(cycles, words));
        let [a, b, c, d] = out.each_mut().map(|record| std::ptr::from_mut(record).cast());
        // SAFETY: a record is a cycle and a word, in that order, and any bits are valid for them.
        unsafe {
            _mm256_storeu2_m128i(c, a, even);
            _mm256_storeu2_m128i(d, b, odd);
        }
        records += GROUP;
    }
    records
}
