//! The loops with AVX2, eight records at a time. Each stops before the first group that has a record
//! at which the portable loop would. Idle records take no branch: they can be a third of a trace.

use std::arch::x86_64::*;

use hmtt_protocol::packed::Hole;
use hmtt_protocol::{BusRecord, LINE_SHIFT, LINE_SIZE};

use super::portable::{Progress, Raw, Sequence, Window};

const GROUP: usize = 8;
const IDLE_CYCLES: i32 = 256;
/// So many groups' cycles fit in a 32-bit lane.
const MAX_GROUPS: usize = 1 << 20;

/// For each set of idle records, the lanes of the others. The first, third, fifth and seventh go to
/// the vector's low half, since widening works within halves and will interleave them again.
static ACCESS_LANES: [[u8; GROUP]; 1 << GROUP] = {
    let mut table = [[0; GROUP]; 1 << GROUP];
    let mut idle = 0;
    while idle < table.len() {
        let (mut lane, mut kept) = (0, 0);
        while lane < GROUP {
            if idle >> lane & 1 == 0 {
                table[idle][kept / 2 + kept % 2 * GROUP / 2] = lane as u8;
                kept += 1;
            }
            lane += 1;
        }
        idle += 1;
    }
    table
};

/// One record in each 32-bit lane. Flags are all ones or all zeros.
struct Group {
    /// The line, with the top bit set for a read.
    request: __m256i,
    cycles: __m256i,
    sequence: __m256i,
    is_idle: __m256i,
    may_be_tag: __m256i,
}

impl Group {
    #[inline]
    #[target_feature(enable = "avx2")]
    fn of(raw: &[Raw; GROUP], window: [__m256i; 2]) -> Self {
        let bytes = raw.as_flattened();
        // Takes two records from each half of the group: both requests, then both their rests.
        let pairs = |from: usize, skip: i8| {
            let (low, high) = (bytes[from..][..16].as_ptr(), bytes[from + 24..][..16].as_ptr());
            // SAFETY: each points to 16 bytes, which need no alignment.
            let loaded = unsafe { _mm256_loadu2_m128i(high.cast(), low.cast()) };
            const NONE: i8 = i8::MIN;
            let order = _mm_setr_epi8(0, 1, 2, 3, 6, 7, 8, 9, 4, 5, NONE, NONE, 10, 11, NONE, NONE);
            let order = _mm256_broadcastsi128_si256(_mm_add_epi8(order, _mm_set1_epi8(skip)));
            _mm256_shuffle_epi8(loaded, order)
        };
        let (first, second) = (pairs(0, 0), pairs(8, 4));
        let request = _mm256_unpacklo_epi64(first, second);
        let rest = _mm256_unpackhi_epi64(first, second);
        let line = _mm256_and_si256(request, all(i32::MAX));
        let gap = _mm256_and_si256(rest, all(0xff));
        let is_idle = _mm256_cmpeq_epi32(_mm256_or_si256(line, gap), all(0));
        let [after_start, after_end] = window.map(|bound| _mm256_cmpgt_epi32(line, bound));
        Self {
            request,
            cycles: _mm256_or_si256(gap, _mm256_and_si256(is_idle, all(IDLE_CYCLES))),
            sequence: _mm256_srli_epi32::<8>(rest),
            is_idle,
            may_be_tag: _mm256_andnot_si256(after_end, after_start),
        }
    }
}

#[inline]
#[target_feature(enable = "avx2")]
fn all(value: i32) -> __m256i {
    _mm256_set1_epi32(value)
}

#[inline]
#[target_feature(enable = "avx2")]
fn any(lanes: __m256i) -> bool {
    _mm256_testz_si256(lanes, lanes) == 0
}

/// The last line that starts below `address`, or -1.
fn line_below(address: u64) -> i32 {
    (address.div_ceil(LINE_SIZE).min(1 << 31) as i64 - 1) as i32
}

#[inline]
#[target_feature(enable = "avx2")]
fn bounds(window: Window) -> [__m256i; 2] {
    [all(line_below(window.start)), all(line_below(window.start.saturating_add(window.size)))]
}

/// Each lane plus those before it.
#[inline]
#[target_feature(enable = "avx2")]
fn running_sums(lanes: __m256i) -> __m256i {
    let twos = _mm256_add_epi32(lanes, _mm256_slli_si256::<4>(lanes));
    let fours = _mm256_add_epi32(twos, _mm256_slli_si256::<8>(twos));
    let totals = _mm256_shuffle_epi32::<0xff>(fours);
    _mm256_add_epi32(fours, _mm256_permute2x128_si256::<0x08>(totals, totals))
}

#[inline]
#[target_feature(enable = "avx2")]
fn last(lanes: __m256i) -> u32 {
    _mm256_extract_epi32::<7>(lanes) as u32
}

#[target_feature(enable = "avx2,popcnt")]
pub(super) fn sum(chunk: &[Raw], window: Window, sequence: Sequence, progress: &mut Progress) {
    let window = bounds(window);
    let numbers = std::array::from_fn(|lane| sequence.at(progress.records + lane));
    let mut expected = _mm256_cvtepu8_epi32(_mm_cvtsi64_si128(i64::from_le_bytes(numbers)));
    let step = all(GROUP as i32 * i32::from(sequence.step));
    let (mut cycles, mut idle, mut records) = (all(0), all(0), 0);
    for raw in chunk[progress.records..].as_chunks().0.iter().take(MAX_GROUPS) {
        let group = Group::of(raw, window);
        if any(_mm256_or_si256(_mm256_xor_si256(group.sequence, expected), group.may_be_tag)) {
            break;
        }
        expected = _mm256_add_epi8(expected, step);
        cycles = _mm256_add_epi32(cycles, group.cycles);
        idle = _mm256_sub_epi32(idle, group.is_idle);
        records += GROUP;
    }
    progress.records += records;
    progress.accesses += records - last(running_sums(idle)) as usize;
    progress.cycle += u64::from(last(running_sums(cycles)));
}

#[target_feature(enable = "avx2,popcnt")]
pub(super) fn decode(
    chunk: &[Raw],
    window: Window,
    hole: Hole,
    progress: &mut Progress,
    out: &mut [BusRecord],
) {
    let window = bounds(window);
    let (mut records, mut accesses) = (progress.records, progress.accesses);
    let mut start = _mm256_set1_epi64x(progress.cycle as i64);
    let below_hole = _mm256_set1_epi64x(line_below(hole.start).into());
    let hole_size = _mm256_set1_epi64x(hole.size as i64);
    for raw in chunk[records..].as_chunks().0 {
        let group = Group::of(raw, window);
        if any(group.may_be_tag) {
            break;
        }
        let idle = _mm256_movemask_ps(_mm256_castsi256_ps(group.is_idle)) as u8;
        let lanes = i64::from_le_bytes(ACCESS_LANES[usize::from(idle)]);
        let lanes = _mm256_cvtepu8_epi32(_mm_cvtsi64_si128(lanes));
        let elapsed = running_sums(group.cycles);
        let times = widen(_mm256_permutevar8x32_epi32(elapsed, lanes));
        let requests = widen(_mm256_permutevar8x32_epi32(group.request, lanes));

        let fours = out[accesses..][..GROUP].as_chunks_mut::<4>().0;
        for ((four, times), requests) in fours.iter_mut().zip(times).zip(requests) {
            store(four, _mm256_add_epi64(start, times), words(requests, below_hole, hole_size));
        }
        records += GROUP;
        accesses += idle.count_zeros() as usize;
        let total = _mm256_srli_epi64::<32>(_mm256_permute4x64_epi64::<0xff>(elapsed));
        start = _mm256_add_epi64(start, total);
    }
    *progress = Progress { records, accesses, cycle: _mm256_extract_epi64::<0>(start) as u64 };
}

/// Makes 64-bit lanes of 32-bit ones.
#[inline]
#[target_feature(enable = "avx2")]
fn widen(lanes: __m256i) -> [__m256i; 2] {
    [_mm256_unpacklo_epi32(lanes, all(0)), _mm256_unpackhi_epi32(lanes, all(0))]
}

/// `BusRecord::word` for four requests.
#[inline]
#[target_feature(enable = "avx2")]
fn words(requests: __m256i, below_hole: __m256i, hole_size: __m256i) -> __m256i {
    let lines = _mm256_and_si256(requests, _mm256_set1_epi64x(i32::MAX.into()));
    let skipped = _mm256_and_si256(_mm256_cmpgt_epi64(lines, below_hole), hole_size);
    let addresses = _mm256_add_epi64(_mm256_slli_epi64::<{ LINE_SHIFT as i32 }>(lines), skipped);
    let is_write = _mm256_xor_si256(_mm256_srli_epi64::<31>(requests), _mm256_set1_epi64x(1));
    _mm256_or_si256(addresses, is_write)
}

#[inline]
#[target_feature(enable = "avx2")]
fn store(records: &mut [BusRecord; 4], cycles: __m256i, words: __m256i) {
    const { assert!(size_of::<[BusRecord; 4]>() == 2 * size_of::<__m256i>()) };
    let pairs = records.as_mut_ptr().cast::<__m256i>();
    // SAFETY: four records are two vectors long. A record is a cycle and a word, in that order,
    // and any bits are valid for them.
    unsafe {
        _mm256_storeu_si256(pairs, _mm256_unpacklo_epi64(cycles, words));
        _mm256_storeu_si256(pairs.add(1), _mm256_unpackhi_epi64(cycles, words));
    }
}
