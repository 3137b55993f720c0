//! The loops for any CPU, a record at a time. They also finish what the vector loops leave.

use hmtt_protocol::packed::{Hole, Packed};
use hmtt_protocol::{BusRecord, Cycles};

pub(crate) type Raw = [u8; Packed::SIZE];

/// The DIMM addresses that may be tags.
#[derive(Clone, Copy)]
pub(crate) struct Window {
    pub start: u64,
    pub size: u64,
}

impl Window {
    #[inline]
    fn contains(self, packed: Packed) -> bool {
        packed.address().0.wrapping_sub(self.start) < self.size
    }
}

/// The sequence numbers that a chunk's records should have.
#[derive(Clone, Copy)]
pub(crate) struct Sequence {
    pub first: u8,
    /// 1, or 0 for a card that does not number its records.
    pub step: u8,
}

impl Sequence {
    #[inline]
    pub fn at(self, record: usize) -> u8 {
        self.first.wrapping_add(self.step.wrapping_mul(record as u8))
    }
}

/// How far a pass over a chunk has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Progress {
    pub records: usize,
    /// The records that are neither idle nor tags.
    pub accesses: usize,
    pub cycle: u64,
}

impl Progress {
    /// Moves past a record that is no tag.
    #[inline]
    pub fn pass(&mut self, packed: Packed) {
        self.records += 1;
        self.accesses += usize::from(!packed.is_idle());
        self.cycle += packed.cycles();
    }

    #[inline]
    pub fn pass_tag(&mut self, packed: Packed) {
        self.records += 1;
        self.cycle += packed.cycles();
    }

    /// As `pass`, and decodes the record. The next one overwrites an idle one, which needs no branch.
    #[inline]
    pub fn decode(&mut self, packed: Packed, hole: Hole, out: &mut [BusRecord]) {
        out[self.accesses] = packed.unpack(Cycles(self.cycle + packed.cycles()), hole);
        self.pass(packed);
    }
}

pub(super) fn sum(chunk: &[Raw], window: Window, sequence: Sequence, progress: &mut Progress) {
    let mut now = *progress;
    for packed in chunk[now.records..].iter().copied().map(Packed::from_bytes) {
        if packed.sequence() != sequence.at(now.records) || window.contains(packed) {
            break;
        }
        now.pass(packed);
    }
    *progress = now;
}

pub(super) fn decode(
    chunk: &[Raw],
    window: Window,
    hole: Hole,
    progress: &mut Progress,
    out: &mut [BusRecord],
) {
    let mut now = *progress;
    for packed in chunk[now.records..].iter().copied().map(Packed::from_bytes) {
        if window.contains(packed) {
            break;
        }
        now.decode(packed, hole, out);
    }
    *progress = now;
}
