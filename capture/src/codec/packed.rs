//! Bus records as the real card packed them, less their sequence numbers. That takes five bytes a
//! record and next to no time, for a writer that has none.

use std::io;

use hmtt_protocol::packed::{self, Hole, Packed, PackedRun};
use hmtt_protocol::{BusRecord, Cycles};
use zerocopy::little_endian::U64;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::frame::{BLOCK_RECORDS, Encoded};

/// No column is this long, so it tells such a payload from one of columns.
pub(super) const MARK: [u8; 4] = [0xff; 4];
const SIZE: usize = Packed::SIZE - 1;
/// Bounds the PCI hole, so that adding its size cannot overflow.
const MAX_HOLE: u64 = 1 << 52;

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Prefix {
    mark: [u8; 4],
    hole_start: U64,
    hole_size: U64,
    /// The time before the first record.
    before: U64,
}

/// Gathers one block at a time, for `BusWriter::append_packed`.
#[derive(Default)]
pub struct PackedEncoder {
    block: Encoded,
    /// Idle records count too.
    taken: usize,
}

impl PackedEncoder {
    /// Starts the next block.
    pub fn clear(&mut self) {
        self.block.payload.clear();
        self.block.count = 0;
        self.taken = 0;
    }

    /// How many more records the block takes, idle or not.
    pub fn room(&self) -> usize {
        BLOCK_RECORDS - self.taken
    }

    /// How many of its records are not idle.
    pub fn accesses(&self) -> usize {
        self.block.count as usize
    }

    /// Adds a run that begins where the last one ended.
    ///
    /// # Panics
    /// If there is no room for it.
    pub fn push(&mut self, run: &PackedRun) {
        assert!(run.records.len() <= self.room());
        let Encoded { payload, count, start, end } = &mut self.block;
        if payload.is_empty() && !run.records.is_empty() {
            let (hole_start, hole_size) = (run.hole.start.into(), run.hole.size.into());
            let prefix = Prefix { mark: MARK, hole_start, hole_size, before: run.before.0.into() };
            payload.extend(prefix.as_bytes());
        }
        if run.accesses > 0 {
            let records = run.records.iter().copied().map(Packed::from_bytes);
            if *count == 0 {
                *start = run.before.0 + cycles_to_first_access(records.clone());
            }
            let trailing = records.rev().take_while(|record| record.is_idle());
            *end = run.after.0 - trailing.map(Packed::cycles).sum::<u64>();
        }
        *count += run.accesses as u32;
        self.taken += run.records.len();

        let had = payload.len();
        payload.resize(had + run.records.len() * SIZE, 0);
        drop_sequences(run.records, payload[had..].as_chunks_mut().0);
    }

    pub(crate) fn block(&self) -> &Encoded {
        &self.block
    }
}

fn drop_sequences(records: &[[u8; Packed::SIZE]], stored: &mut [[u8; SIZE]]) {
    let ((groups, rest), (stored_groups, stored_rest)) =
        (records.as_chunks::<16>(), stored.as_chunks_mut::<16>());
    for (group, stored) in groups.iter().zip(stored_groups) {
        // Eight bytes are one move, and the next record overwrites the three too many.
        let (from, to) = (group.as_flattened(), stored.as_flattened_mut());
        for number in 0..15 {
            to[number * SIZE..][..8].copy_from_slice(&from[number * Packed::SIZE..][..8]);
        }
        stored[15].copy_from_slice(&group[15][..SIZE]);
    }
    for (record, stored) in rest.iter().zip(stored_rest) {
        stored.copy_from_slice(&record[..SIZE]);
    }
}

fn cycles_to_first_access(records: impl Iterator<Item = Packed>) -> u64 {
    let mut cycles = 0;
    for record in records {
        cycles += record.cycles();
        if !record.is_idle() {
            break;
        }
    }
    cycles
}

pub(super) fn decode(payload: &[u8], count: usize, records: &mut Vec<BusRecord>) -> io::Result<()> {
    let malformed = || io::Error::other("its packed records do not fit its header");
    let (prefix, stored) = Prefix::ref_from_prefix(payload).map_err(|_| malformed())?;
    let hole = Hole { start: prefix.hole_start.get(), size: prefix.hole_size.get() };
    let (stored, rest) = stored.as_chunks::<SIZE>();
    if !rest.is_empty() || stored.len() > BLOCK_RECORDS || hole.size > MAX_HOLE {
        return Err(malformed());
    }
    records.resize(stored.len(), BusRecord::default());
    let packed = stored.iter().map(|&[a, b, c, d, gap]| Packed::from_bytes([a, b, c, d, gap, 0]));
    let kept = packed::unpack_all(packed, hole, Cycles(prefix.before.get()), records);
    records.truncate(kept);
    if kept == count { Ok(()) } else { Err(malformed()) }
}

#[cfg(test)]
mod tests {
    use hmtt_protocol::{Op, PhysAddr};

    use super::*;

    /// No fixture has such a block, so these bytes hold the format still.
    #[test]
    fn a_hurried_block_is_laid_out_as_the_manual_says() {
        // A read of line 1 after 3 cycles, an idle record, and a write of line 64 after 7 more.
        let card = [[1, 0, 0, 0x80, 3, 9], [0, 0, 0, 0, 0, 10], [64, 0, 0, 0, 7, 11]];
        let prefix = [4096_u64, 8192, 100].map(u64::to_le_bytes);
        let stored = [1, 0, 0, 0x80, 3, 0, 0, 0, 0, 0, 64, 0, 0, 0, 7];
        let payload = [&[0xff; 4], prefix.as_flattened(), &stored].concat();

        let mut encoder = PackedEncoder::default();
        encoder.push(&PackedRun::starting(&card, Hole { start: 4096, size: 8192 }, Cycles(100)));
        let block = encoder.block();
        assert_eq!((&block.payload, block.count, block.start, block.end), (&payload, 2, 103, 366));

        let mut records = Vec::new();
        decode(&payload, 2, &mut records).unwrap();
        let read = BusRecord::new(Cycles(103), PhysAddr(64), Op::Read);
        assert_eq!(records, [read, BusRecord::new(Cycles(366), PhysAddr(12288), Op::Write)]);
    }
}
