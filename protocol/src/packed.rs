//! The real card's six-byte record, as it lies in the ring and in classic `.trace` files.

use crate::{BusRecord, Cycles, DimmAddr, LINE_SHIFT, Op, PhysAddr};

const LINE_MASK: u64 = (1 << 31) - 1;
const READ: u64 = 1 << 31;
const GAP_SHIFT: u32 = 32;
const SEQUENCE_SHIFT: u32 = 40;
const IDLE_CYCLES: u64 = 256;

/// The physical addresses that devices take, and which memory therefore skips.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Hole {
    pub start: u64,
    pub size: u64,
}

impl Hole {
    pub const CLASSIC: Self = Self { start: 2 << 30, size: 2 << 30 };
    pub const NONE: Self = Self { start: 0, size: 0 };

    #[inline]
    pub fn physical(self, address: DimmAddr) -> PhysAddr {
        PhysAddr(address.0 + core::hint::select_unpredictable(address.0 < self.start, 0, self.size))
    }

    /// `None` inside the hole.
    #[inline]
    pub fn dimm(self, address: PhysAddr) -> Option<DimmAddr> {
        if address.0 < self.start {
            return Some(DimmAddr(address.0));
        }
        address.0.checked_sub(self.size).filter(|&dimm| dimm >= self.start).map(DimmAddr)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Packed(u64);

impl Packed {
    pub const SIZE: usize = 6;

    #[inline]
    pub fn from_bytes([a, b, c, d, e, f]: [u8; Self::SIZE]) -> Self {
        Self(u64::from_le_bytes([a, b, c, d, e, f, 0, 0]))
    }

    #[inline]
    pub fn to_bytes(self) -> [u8; Self::SIZE] {
        let [a, b, c, d, e, f, ..] = self.0.to_le_bytes();
        [a, b, c, d, e, f]
    }

    #[inline]
    pub fn address(self) -> DimmAddr {
        DimmAddr((self.0 & LINE_MASK) << LINE_SHIFT)
    }

    #[inline]
    pub fn op(self) -> Op {
        if self.0 & READ == 0 { Op::Write } else { Op::Read }
    }

    /// An idle record only lets time pass.
    #[inline]
    pub fn is_idle(self) -> bool {
        self.0 & (LINE_MASK | 0xff << GAP_SHIFT) == 0
    }

    /// The time since the previous record.
    #[inline]
    pub fn cycles(self) -> u64 {
        core::hint::select_unpredictable(self.is_idle(), IDLE_CYCLES, self.0 >> GAP_SHIFT & 0xff)
    }

    /// Counts all records, idle ones too, modulo 256.
    #[inline]
    pub fn sequence(self) -> u8 {
        (self.0 >> SEQUENCE_SHIFT) as u8
    }

    #[inline]
    pub fn unpack(self, cycle: Cycles, hole: Hole) -> BusRecord {
        BusRecord { cycle, word: hole.physical(self.address()).0 | u64::from(self.0 & READ == 0) }
    }
}

/// An address inside the hole, or past the 128 GiB that a record can name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OutOfReach(pub PhysAddr);

/// Does what the card does: numbers the records, and fills long gaps with idle ones.
#[derive(Clone, Debug)]
pub struct Packer {
    hole: Hole,
    cycle: u64,
    sequence: u8,
}

impl Packer {
    pub fn new(hole: Hole) -> Self {
        Self { hole, cycle: 0, sequence: 0 }
    }

    /// A record from before the previous one takes that one's time. One for line 0 that would
    /// look idle is put a cycle later.
    #[inline]
    pub fn pack(
        &mut self,
        record: BusRecord,
        mut put: impl FnMut(Packed),
    ) -> Result<(), OutOfReach> {
        let line = self.hole.dimm(record.address()).map(|address| address.0 >> LINE_SHIFT);
        let line = line.filter(|&line| line <= LINE_MASK).ok_or(OutOfReach(record.address()))?;
        let mut gap = record.cycle.0.saturating_sub(self.cycle);
        gap += u64::from(line == 0 && gap.is_multiple_of(IDLE_CYCLES));
        self.cycle += gap;
        for _ in 0..gap / IDLE_CYCLES {
            put(self.number(0));
        }
        let read = if record.op() == Op::Read { READ } else { 0 };
        put(self.number(line | read | (gap % IDLE_CYCLES) << GAP_SHIFT));
        Ok(())
    }

    /// Uses up the numbers of records that were dropped.
    pub fn skip(&mut self, count: u64) {
        self.sequence = self.sequence.wrapping_add(count as u8);
    }

    #[inline]
    fn number(&mut self, fields: u64) -> Packed {
        let packed = Packed(fields | u64::from(self.sequence) << SEQUENCE_SHIFT);
        self.skip(1);
        packed
    }
}

impl core::fmt::Display for OutOfReach {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        write!(f, "address {} lies in the PCI hole, or above what a six-byte record holds", self.0)
    }
}

impl core::error::Error for OutOfReach {}

/// Records that the card numbered without a break.
#[derive(Clone, Copy, Debug, Default)]
pub struct PackedRun<'a> {
    pub records: &'a [[u8; Packed::SIZE]],
    pub hole: Hole,
    /// The time before the first record, and that of the last.
    pub before: Cycles,
    pub after: Cycles,
    /// How many of the records are not idle.
    pub accesses: usize,
}

impl<'a> PackedRun<'a> {
    /// The longest that `records` begin with.
    pub fn starting(records: &'a [[u8; Packed::SIZE]], hole: Hole, before: Cycles) -> Self {
        let first = records.first().map_or(0, |&raw| Packed::from_bytes(raw).sequence());
        let (mut length, mut accesses, mut after) = (0, 0, before.0);
        'run: for lap in records.chunks(LAP) {
            if let Some(cycles) = lap.try_into().ok().and_then(|lap| busy_lap(lap, first)) {
                length += LAP;
                accesses += LAP;
                after += cycles;
                continue;
            }
            for packed in lap.iter().copied().map(Packed::from_bytes) {
                if packed.sequence() != first.wrapping_add(length as u8) {
                    break 'run;
                }
                length += 1;
                accesses += usize::from(!packed.is_idle());
                after += packed.cycles();
            }
        }
        Self { records: &records[..length], hole, before, after: Cycles(after), accesses }
    }
}

/// After so many records the sequence numbers repeat.
const LAP: usize = 256;

/// The cycles that the records take, if they are numbered from `first` on and none may be idle.
///
/// A record is three 16-bit words: the line's low bits, its high bits, and the gap below the
/// sequence number. The loop treats all words alike, so that the compiler can use vectors, and only
/// the results for the right words are looked at afterwards.
#[inline(never)]
fn busy_lap(records: &[[u8; Packed::SIZE]; LAP], first: u8) -> Option<u64> {
    const AT_ONCE: usize = 8;
    const WORDS: usize = 3 * AT_ONCE;
    let mut expected: [u16; WORDS] =
        core::array::from_fn(|word| (u16::from(first) + word as u16 / 3) << 8);
    let [mut unexpected, mut gaps, mut zeros] = [[0_u16; WORDS]; 3];
    for words in records.as_flattened().as_chunks::<2>().0.as_chunks::<WORDS>().0 {
        for (at, word) in words.map(u16::from_le_bytes).into_iter().enumerate() {
            unexpected[at] |= word ^ expected[at];
            expected[at] = expected[at].wrapping_add((AT_ONCE as u16) << 8);
            gaps[at] += word & 0xff;
            zeros[at] += u16::from(word == 0);
        }
    }
    let is_plain = |record: usize| zeros[3 * record] == 0 && unexpected[3 * record + 2] >> 8 == 0;
    let cycles = (0..AT_ONCE).map(|record| u64::from(gaps[3 * record + 2])).sum();
    (0..AT_ONCE).all(is_plain).then_some(cycles)
}

/// Puts the accesses among `packed` at the start of `records`, and returns their number. The time
/// before the first is `before`.
///
/// # Panics
/// If `records` is shorter than `packed`.
#[inline]
pub fn unpack_all(
    packed: impl Iterator<Item = Packed>,
    hole: Hole,
    before: Cycles,
    records: &mut [BusRecord],
) -> usize {
    let (mut cycle, mut kept) = (before.0, 0);
    for packed in packed {
        cycle = cycle.wrapping_add(packed.cycles());
        // An idle record is overwritten by the next, which is quicker than a branch.
        records[kept] = packed.unpack(Cycles(cycle), hole);
        kept += usize::from(!packed.is_idle());
    }
    kept
}
