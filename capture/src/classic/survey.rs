//! The two loops over a trace's records: one finds what interrupts the accesses, one decodes them.

use std::ops::Range;

use hmtt_protocol::packed::Packed;
use hmtt_protocol::{BusRecord, Cycles, DimmAddr};

use super::Layout;
use super::tag::{Place, Tag, WINDOW_SIZE};
use super::vector::{self, GROUP, Sums, Window};

pub(super) type Raw = [u8; Packed::SIZE];

pub(super) enum Finding {
    Tag(Tag),
    /// The sequence number jumps by this much, just before this record of the chunk.
    Break {
        lost: u8,
        record: usize,
    },
}

/// What a chunk holds. Places count from its start.
#[derive(Default)]
pub(super) struct Survey {
    pub findings: Vec<(Place, Finding)>,
    pub end: Place,
    pub records: usize,
    /// The sequence numbers of its first and last records, unless they never advance.
    pub sequences: Option<[u8; 2]>,
}

/// Tells most records from tags with one comparison.
#[derive(Clone, Copy)]
struct Sieve<'a> {
    layout: &'a Layout,
    window: Window,
}

impl<'a> Sieve<'a> {
    fn new(layout: &'a Layout) -> Self {
        let bases = [layout.kernel_tags, layout.user_tags];
        let [a, b] =
            bases.map(|base| layout.hole.dimm(base).unwrap_or(DimmAddr(layout.hole.start)).0);
        Self { layout, window: Window { start: a.min(b), size: a.abs_diff(b) + WINDOW_SIZE } }
    }

    #[inline]
    fn may_be_tag(self, packed: Packed) -> bool {
        packed.address().0.wrapping_sub(self.window.start) < self.window.size
    }

    #[cold]
    fn tag(self, packed: Packed) -> Option<Tag> {
        let record = packed.unpack(Cycles(0), self.layout.hole);
        Tag::of(record, self.layout).filter(|_| !packed.is_idle())
    }
}

pub(super) fn survey(chunk: &[Raw], layout: &Layout) -> Survey {
    let sequence = |raw: &Raw| Packed::from_bytes(*raw).sequence();
    let (Some(first), Some(last)) = (chunk.first().map(sequence), chunk.last().map(sequence))
    else {
        return Survey::default();
    };
    let numbered = chunk.iter().any(|raw| sequence(raw) != first);
    let (sieve, step) = (Sieve::new(layout), u8::from(numbered));
    let (mut findings, mut place, mut expected) = (Vec::new(), Place::default(), first);
    let mut record = 0;
    loop {
        record += pass_plain(&chunk[record..], sieve, step, &mut expected, &mut place);
        let Some(packed) = chunk.get(record).copied().map(Packed::from_bytes) else { break };
        let lost = packed.sequence().wrapping_sub(expected);
        if lost > 0 {
            findings.push((place, Finding::Break { lost, record }));
        }
        place.cycle += packed.cycles();
        match sieve.tag(packed) {
            Some(tag) => findings.push((place, Finding::Tag(tag))),
            None => place.access += u64::from(!packed.is_idle()),
        }
        expected = packed.sequence().wrapping_add(step);
        record += 1;
    }
    let sequences = numbered.then_some([first, last]);
    Survey { findings, end: place, records: chunk.len(), sequences }
}

/// Adds up the records before the first that may be a tag or follow a break, and counts them.
#[inline(never)]
fn pass_plain(
    chunk: &[Raw],
    sieve: Sieve,
    step: u8,
    expected: &mut u8,
    place: &mut Place,
) -> usize {
    let Sums { records: mut count, mut idle, mut cycles } =
        vector::sum(chunk, sieve.window, *expected, step);
    let mut sequence = expected.wrapping_add(step.wrapping_mul(count as u8));
    for packed in chunk[count..].iter().copied().map(Packed::from_bytes) {
        if packed.sequence() != sequence || sieve.may_be_tag(packed) {
            break;
        }
        sequence = sequence.wrapping_add(step);
        cycles += packed.cycles();
        idle += usize::from(packed.is_idle());
        count += 1;
    }
    *expected = sequence;
    place.cycle += cycles;
    place.access += (count - idle) as u64;
    count
}

/// A run of a chunk's records that becomes one block.
pub(super) struct Piece {
    pub records: Range<usize>,
    pub places: Range<Place>,
    pub lost_before: u64,
}

/// Replaces `records` with the accesses in `chunk`, which follows `cycle`.
pub(super) fn decode(
    mut chunk: &[Raw],
    mut cycle: u64,
    layout: &Layout,
    records: &mut Vec<BusRecord>,
) {
    /// Idle records seldom come alone, so after one the vector loop is not tried for a while.
    const SINGLY: usize = 4 * GROUP;

    let (sieve, hole) = (Sieve::new(layout), layout.hole);
    records.resize(chunk.len(), BusRecord::default());
    let (slots, mut count) = (records.as_mut_slice(), 0);
    while !chunk.is_empty() {
        let plain = vector::decode(chunk, sieve.window, hole, cycle, &mut slots[count..]);
        count += plain;
        if plain > 0 {
            cycle = slots[count - 1].cycle.0;
        }
        let special;
        (special, chunk) = chunk[plain..].split_at(SINGLY.min(chunk.len() - plain));
        for packed in special.iter().copied().map(Packed::from_bytes) {
            cycle += packed.cycles();
            slots[count] = packed.unpack(Cycles(cycle), hole);
            if !(sieve.may_be_tag(packed) && sieve.tag(packed).is_some()) {
                count += usize::from(!packed.is_idle());
            }
        }
    }
    records.truncate(count);
}
