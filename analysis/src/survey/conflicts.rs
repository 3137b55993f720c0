//! Reads that come of where data lies, and not of how much of it there is.

use hmtt_capture::{CacheModel, CardKind, Manifest};
use hmtt_machine::Spec;
use hmtt_machine::dram::AddressMap;
use hmtt_protocol::{LINE_SHIFT, LINE_SIZE, PhysAddr};

use crate::tally::scramble;

const PAGE_LINES: usize = 64;
/// Of most first caches.
const WAYS: usize = 8;
const RECENT_LINES: usize = 1 << 13;
/// A real card's capture does not say.
const ASSUMED_CACHE: CacheModel = CacheModel { size: 8 << 20, ways: 16 };

/// A line, and how many reads there had been when it was last read: in all, and in its set.
#[derive(Clone, Copy, Default)]
struct Fetch {
    line: u32,
    reads: u32,
    in_set: u32,
}

pub(super) struct Sets {
    reads: u32,
    by_set: Vec<u32>,
    recent: Box<[Fetch; RECENT_LINES]>,
    ways: u32,
    /// So many reads cannot have filled the cache.
    soon: u32,
}

impl Sets {
    pub fn of(manifest: &Manifest) -> Self {
        let CacheModel { size, ways } = match manifest.card {
            CardKind::Virtual { cache } => cache,
            _ => ASSUMED_CACHE,
        };
        let lines = (size / LINE_SIZE).min(1 << 24) as u32;
        let (by_set, recent) =
            (vec![0; (lines / ways.max(1)).max(1) as usize], Box::new([Fetch::default(); _]));
        Self { reads: 0, by_set, recent, ways, soon: lines / 8 }
    }

    /// Whether others of its set have pushed the line out, while the cache had room for it.
    #[inline(always)]
    pub fn is_conflict(&mut self, address: PhysAddr) -> bool {
        let (line, sets) = ((address.0 >> LINE_SHIFT) as u32, self.by_set.len() as u32);
        let in_set = &mut self.by_set
            [(if sets.is_power_of_two() { line & (sets - 1) } else { line % sets }) as usize];
        (self.reads, *in_set) = (self.reads.wrapping_add(1), in_set.wrapping_add(1));
        let now = Fetch { line, reads: self.reads, in_set: *in_set };
        let last =
            std::mem::replace(&mut self.recent[scramble(line.into()) as usize % RECENT_LINES], now);
        (last.line == line)
            & (now.reads.wrapping_sub(last.reads) < self.soon)
            & (now.in_set.wrapping_sub(last.in_set) > self.ways / 2)
    }
}

/// The bus hides the first cache's misses. But every x86 chooses its set by the place in the page,
/// so lines that are fetched together to one such place must push each other out.
pub(super) struct FirstLevel {
    reads: u32,
    /// By set: when it had its last reads, how many it has had, and the last one's object.
    sets: [([u32; WAYS], usize, u64); PAGE_LINES],
}

impl Default for FirstLevel {
    fn default() -> Self {
        Self { reads: u32::MAX / 2, sets: [Default::default(); _] }
    }
}

impl FirstLevel {
    /// Whether other arrays have just filled the set.
    #[inline(always)]
    pub fn is_crowded(&mut self, address: PhysAddr, object: u64) -> bool {
        let (times, count, last) = &mut self.sets[(address.0 >> LINE_SHIFT) as usize % PAGE_LINES];
        (self.reads, *count) = (self.reads.wrapping_add(1), count.wrapping_add(1));
        let earliest = std::mem::replace(&mut times[*count % WAYS], self.reads);
        // Evenly spread reads take four times as long to come to a set so often.
        (self.reads.wrapping_sub(earliest) < (WAYS * PAGE_LINES / 4) as u32)
            & (std::mem::replace(last, object) != object)
    }
}

/// Only where the DRAM's map is known.
pub(super) struct OpenRows {
    map: AddressMap,
    /// By bank: 16 bits of each of its last eight rows, the open one lowest.
    rows: Vec<u128>,
}

impl OpenRows {
    pub fn of(machine: &Spec) -> Self {
        let map = machine.memory.dram.map.clone();
        Self { rows: vec![u128::MAX; map.banks()], map }
    }

    /// Whether the read takes back a row that the bank has only just given up.
    #[inline(always)]
    pub fn reopens(&mut self, address: PhysAddr) -> bool {
        let place = self.map.locate(address);
        let (recent, row) = (&mut self.rows[place.bank as usize], place.row as u16);
        let is_open = *recent as u16 == row;
        let was_open = (1..8).fold(false, |any, age| any | ((*recent >> (16 * age)) as u16 == row));
        *recent =
            std::hint::select_unpredictable(is_open, *recent, *recent << 16 | u128::from(row));
        was_open && !is_open
    }
}
