//! Bus records as five columns: two for the time since the previous record, one for longer gaps,
//! one that says how to get each address from a recent one, and one for the differences.
//!
//! Programs interleave a few streams, so a line is mostly near one of the last sixteen, and a line
//! that is written back shares its low bits with the one that displaced it. Neither loop branches
//! on the data, because traces are too irregular for that to be predicted.

use std::hint::select_unpredictable;
use std::io;

use hmtt_protocol::{BusRecord, Cycles, LINE_SHIFT};

use super::columns::{Packer, Unpacker, malformed};
use super::packed;
use crate::frame::{BLOCK_RECORDS, Encoded};

const REACH: u8 = 16;
const LONG_GAP: u16 = u16::MAX;
/// Lines in one cache set agree in at least this many low bits.
const SET_BITS: u32 = 10;
const WORD: usize = size_of::<u64>();
/// So many lines are decoded at once, after the `REACH` before them.
const PIECE: usize = 1 << 10;
type Lines = [u64; REACH as usize + PIECE];

/// How the difference from an earlier line is stored. 1 to 4 are numbers of bytes.
const NEXT: u8 = 0;
const PREVIOUS: u8 = 5;
const SAME_SET: u8 = 6;
const WHOLE: u8 = 7;

#[derive(Clone, Copy)]
struct Form {
    bytes: u8,
    shift: u8,
    mask: u64,
    /// The difference that a stored 0 stands for.
    lowest: u64,
}

const FORMS: [Form; 8] = {
    const fn signed(bytes: u8, shift: u32) -> Form {
        let mask = u64::MAX >> (64 - 8 * bytes);
        Form { bytes, shift: shift as u8, mask, lowest: !(mask >> 1) << shift }
    }
    let next = Form { bytes: 0, shift: 0, mask: 0, lowest: 1 };
    let previous = Form { lowest: u64::MAX, ..next };
    let [one, two, three, four] = [signed(1, 0), signed(2, 0), signed(3, 0), signed(4, 0)];
    [next, one, two, three, four, previous, signed(2, SET_BITS), signed(8, 0)]
};

/// The form for a difference, by its count of leading zeros once the sign is folded away.
const FORM_BY_ZEROS: [u8; 65] = {
    let mut forms = [WHOLE; 65];
    let mut zeros = 33;
    while zeros <= 64 {
        forms[zeros] = (72 - zeros as u8) / 8;
        zeros += 1;
    }
    forms
};

#[inline]
fn magnitude(difference: u64) -> u64 {
    difference ^ (difference as i64 >> 63) as u64
}

#[derive(Default)]
struct Columns {
    gap_low: Vec<u8>,
    gap_high: Vec<u8>,
    long_gaps: Vec<u8>,
    /// Bit 0: a write. Bits 1 to 3: the form. Bits 4 to 7: how many records back, less one.
    controls: Vec<u8>,
    differences: Vec<u8>,
}

/// Compresses one block at a time, on any thread, for `BusWriter::append`.
#[derive(Default)]
pub struct BusEncoder {
    block: Encoded,
    columns: Columns,
    packer: Packer,
}

impl BusEncoder {
    /// # Panics
    /// If there are more than `BLOCK_RECORDS`.
    pub fn encode(&mut self, records: &[BusRecord]) {
        assert!(records.len() <= BLOCK_RECORDS);
        self.block.count = records.len() as u32;
        self.split_times(records);
        let Columns { controls, differences, .. } = &mut self.columns;
        controls.resize(records.len(), 0);
        differences.resize(differences.len().max(records.len() * WORD), 0);
        let used = self.split_addresses(records);
        let Columns { gap_low, gap_high, long_gaps, controls, differences } = &self.columns;
        let payload = &mut self.block.payload;
        payload.clear();
        for column in [gap_low, gap_high, long_gaps, controls, &differences[..used]] {
            self.packer.pack(column, payload);
        }
    }

    /// The bytes that the block takes.
    pub fn size(&self) -> u64 {
        self.block.payload.len() as u64
    }

    fn split_times(&mut self, records: &[BusRecord]) {
        let Columns { gap_low, gap_high, long_gaps, .. } = &mut self.columns;
        gap_low.resize(records.len(), 0);
        gap_high.resize(records.len(), 0);
        long_gaps.clear();
        let (mut previous, mut start, mut end) = (0, u64::MAX, 0);
        for ((record, low), high) in records.iter().zip(gap_low).zip(gap_high) {
            let cycle = record.cycle.0;
            let mut gap = cycle.wrapping_sub(previous);
            if gap >= LONG_GAP.into() {
                long_gaps.extend(gap.to_le_bytes());
                gap = LONG_GAP.into();
            }
            [*low, *high] = (gap as u16).to_le_bytes();
            (previous, start, end) = (cycle, start.min(cycle), end.max(cycle));
        }
        self.block.start = start;
        self.block.end = end;
    }

    /// Returns how many bytes of differences it wrote.
    fn split_addresses(&mut self, records: &[BusRecord]) -> usize {
        let Columns { controls, differences, .. } = &mut self.columns;
        // Positions count modulo 256. A stale one only makes for a poor choice.
        let mut lines = [0_u64; 256];
        let mut last_in_region = [0_u8; 1024];
        let mut last_of_op = [0_u8; 2];
        let (mut position, mut used, mut previous) = (0_u8, 0, 0);
        for (record, control) in records.iter().zip(controls) {
            let (line, write) = (record.word >> LINE_SHIFT, record.word as u8 & 1);
            let region = |line: u64| (line >> 6).wrapping_mul(0x9e37_79b9_7f4a_7c15) as usize >> 54;
            let from = |earlier: u8| {
                let back = position.wrapping_sub(earlier).wrapping_sub(1) % REACH;
                (back, line.wrapping_sub(lines[usize::from(position.wrapping_sub(back + 1))]))
            };
            let near = from(last_in_region[region(line.wrapping_sub(1))]);
            let alike = from(last_of_op[usize::from(write)]);
            let is_near = magnitude(near.1) < 128 && magnitude(near.1) < magnitude(alike.1);
            let (back, difference) = select_unpredictable(is_near, near, alike);

            let mut form = FORM_BY_ZEROS[magnitude(difference).leading_zeros() as usize];
            form = select_unpredictable(difference == 1, NEXT, form);
            form = select_unpredictable(difference == u64::MAX, PREVIOUS, form);
            let in_set = line.wrapping_sub(previous);
            let is_eviction =
                (in_set.wrapping_sub(FORMS[SAME_SET as usize].lowest) & !(0xffff << SET_BITS) == 0)
                    & (magnitude(difference) >= 128);
            let (back, difference, form) =
                select_unpredictable(is_eviction, (0, in_set, SAME_SET), (back, difference, form));

            let Form { bytes, shift, lowest, .. } = FORMS[usize::from(form % 8)];
            let stored = difference.wrapping_sub(lowest) >> shift;
            differences[used..used + WORD].copy_from_slice(&stored.to_le_bytes());
            used += usize::from(bytes);
            *control = write | form << 1 | back << 4;

            lines[usize::from(position)] = line;
            last_in_region[region(line)] = position;
            last_of_op[usize::from(write)] = position;
            (position, previous) = (position.wrapping_add(1), line);
        }
        used
    }

    pub(crate) fn block(&self) -> &Encoded {
        &self.block
    }
}

#[derive(Default)]
pub(crate) struct BusDecoder {
    columns: Columns,
    unpacker: Unpacker,
}

impl BusDecoder {
    pub fn decode(
        &mut self,
        mut payload: &[u8],
        count: usize,
        records: &mut Vec<BusRecord>,
    ) -> io::Result<()> {
        if payload.starts_with(&packed::MARK) {
            return packed::decode(payload, count, records);
        }
        let Columns { gap_low, gap_high, long_gaps, controls, differences } = &mut self.columns;
        for column in [&mut *gap_low, gap_high, long_gaps, controls, differences] {
            self.unpacker.unpack(&mut payload, (count + 1) * WORD, column)?;
        }
        if [gap_low.len(), gap_high.len(), controls.len()] != [count; 3] {
            return Err(malformed());
        }
        differences.extend([0; WORD]);
        records.resize(count, BusRecord::default());
        self.columns.join(records).ok_or_else(malformed)
    }
}

impl Columns {
    /// Addresses and times have loops of their own, as one loop would run out of registers.
    fn join(&self, records: &mut [BusRecord]) -> Option<()> {
        let mut long_gaps = self.long_gaps.as_chunks().0.iter();
        let mut lines: Lines = [0; _];
        let (mut cycle, mut used) = (0_u64, 0);
        for (records, start) in records.chunks_mut(PIECE).zip((0..).step_by(PIECE)) {
            lines.copy_within(PIECE.., 0);
            let controls = &self.controls[start..][..records.len()];
            used += join_lines(controls, self.differences.get(used..)?, &mut lines)?;
            let gaps = self.gap_low[start..].iter().zip(&self.gap_high[start..]);
            let words = lines[REACH.into()..].iter().zip(controls);
            for ((record, (line, control)), (&low, &high)) in
                records.iter_mut().zip(words).zip(gaps)
            {
                cycle = cycle.wrapping_add(match u16::from_le_bytes([low, high]) {
                    LONG_GAP => u64::from_le_bytes(*long_gaps.next()?),
                    gap => gap.into(),
                });
                let word = line << LINE_SHIFT | u64::from(control & 1);
                *record = BusRecord { cycle: Cycles(cycle), word };
            }
        }
        Some(())
    }
}

/// Returns how many bytes of differences it used.
#[inline(never)]
fn join_lines(controls: &[u8], differences: &[u8], lines: &mut Lines) -> Option<usize> {
    let (mut used, mut previous) = (0, lines[usize::from(REACH) - 1]);
    for (position, &control) in (usize::from(REACH)..lines.len()).zip(controls) {
        let (form, back) = (&FORMS[usize::from(control >> 1 & 7)], usize::from(control >> 4));
        let stored = u64::from_le_bytes(*differences.get(used..)?.first_chunk()?) & form.mask;
        used += usize::from(form.bytes);
        // The usual base comes from a register: loading what was just stored takes long.
        let earlier = lines[select_unpredictable(back == 0, 0, position - 1 - back)];
        let earlier = select_unpredictable(back == 0, previous, earlier);
        previous = earlier.wrapping_add((stored << form.shift).wrapping_add(form.lowest));
        lines[position] = previous;
    }
    Some(used)
}
