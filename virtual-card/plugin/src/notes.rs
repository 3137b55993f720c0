//! For each line in the cache: which of its bytes were used, and which store came last.

use hmtt_machine::{CacheShape, Line};
use hmtt_protocol::LINE_SIZE;
use hmtt_vm_abi::Origin;

const WAYS: usize = CacheShape::MAX_WAYS as usize;
const NO_RECORD: u64 = u64::MAX;
/// A line's use is told at the latest when the cache could have been filled twice this often.
const TURNOVERS: usize = 4;
const FEWEST_WAITING: usize = 1 << 16;

/// What one access does to one line.
#[derive(Clone, Copy)]
pub struct Touch {
    pub line: Line,
    pub write: bool,
    /// A bit for each byte. None for a fetch of code.
    pub bytes: u64,
    pub origin: Origin,
}

impl Touch {
    /// `size` is at least 1, and may reach past the line.
    #[inline(always)]
    pub fn of_data(line: Line, write: bool, offset: u64, size: u64, by: Origin) -> Self {
        let bytes = u64::MAX >> (LINE_SIZE - size.min(LINE_SIZE)) << offset;
        Self { line, write, bytes, origin: by.at_byte(offset) }
    }
}

#[derive(Clone, Copy, Default)]
struct Note {
    used: u64,
    last_store: Origin,
}

pub struct Notes {
    /// For each set, the slots of its lines in the cache's order, four bits each.
    orders: Box<[u64]>,
    /// Both by slot.
    notes: Box<[Note]>,
    fetched_by: Box<[u64]>,
    ways: usize,
    /// How many bytes were used of what each record fetched, from the record `first_waiting` on.
    waiting: Vec<u8>,
    first_waiting: u64,
    batch: usize,
}

impl Notes {
    pub fn new(shape: CacheShape) -> Self {
        let (sets, slots) = (shape.sets as usize, shape.sets as usize * WAYS);
        Self {
            orders: vec![0xfedc_ba98_7654_3210; sets].into(),
            notes: vec![Note::default(); slots].into(),
            fetched_by: vec![NO_RECORD; slots].into(),
            ways: shape.ways as usize,
            waiting: Vec::new(),
            first_waiting: 0,
            batch: (TURNOVERS * slots).max(FEWEST_WAITING),
        }
    }

    #[inline(always)]
    fn set(&self, line: Line) -> usize {
        line as usize & (self.orders.len() - 1)
    }

    #[inline(always)]
    fn newest_slot(&self, line: Line) -> usize {
        let set = self.set(line);
        // SAFETY: the number of sets is a power of two, so the masked index is below it.
        set * WAYS + unsafe { *self.orders.get_unchecked(set) } as usize % WAYS
    }

    /// The line is the newest of its set.
    #[inline(always)]
    pub fn note(&mut self, touch: Touch) {
        let slot = self.newest_slot(touch.line);
        // SAFETY: each set has that many slots.
        let note = unsafe { self.notes.get_unchecked_mut(slot) };
        note.used |= touch.bytes;
        if touch.write {
            note.last_store = touch.origin;
        }
    }

    /// The line at `depth` has become the newest of its set.
    #[inline(always)]
    pub fn promote(&mut self, line: Line, depth: usize) {
        let (order, newer) = (&mut self.orders[self.set(line)], (1 << (4 * depth)) - 1);
        *order = *order & (!newer << 4) | (*order & newer) << 4 | *order >> (4 * depth) & 0xf;
    }

    /// The line has replaced the oldest of its set, whose last store this returns. `record` is the
    /// number of the one that fetched it, if its use is to be told.
    #[inline(always)]
    pub fn replace(&mut self, line: Line, record: Option<u64>) -> Origin {
        self.promote(line, self.ways - 1);
        self.reuse(self.newest_slot(line), record)
    }

    /// The line at `depth` has been taken out. Returns its last store.
    pub fn remove(&mut self, line: Line, depth: usize) -> Origin {
        self.promote(line, depth);
        let last_store = self.reuse(self.newest_slot(line), None);
        // That makes the newest the oldest.
        (1..self.ways).for_each(|_| self.promote(line, self.ways - 1));
        last_store
    }

    #[inline(always)]
    fn reuse(&mut self, slot: usize, record: Option<u64>) -> Origin {
        self.settle(slot);
        self.fetched_by[slot] = record.unwrap_or(NO_RECORD);
        std::mem::take(&mut self.notes[slot]).last_store
    }

    #[inline(always)]
    fn settle(&mut self, slot: usize) {
        let record = self.fetched_by[slot];
        if let Some(place) = record.checked_sub(self.first_waiting).filter(|_| record != NO_RECORD)
        {
            let place = place as usize;
            if place >= self.waiting.len() {
                self.waiting.resize(place + FEWEST_WAITING, 0);
            }
            self.waiting[place] = self.notes[slot].used.count_ones() as u8;
        }
    }

    /// Whether, after so many `records`, it is time for [`Self::tell`].
    #[inline(always)]
    pub fn has_news(&self, records: u64) -> bool {
        records - self.first_waiting >= 2 * self.batch as u64
    }

    /// The uses of the oldest waiting records, or with `end` of all before that one. A line that is
    /// still in the cache counts with what has been used so far.
    #[cold]
    pub fn tell(&mut self, end: Option<u64>) -> Vec<u8> {
        let count = end.map_or(self.batch, |end| (end - self.first_waiting) as usize);
        (0..self.notes.len()).for_each(|slot| self.settle(slot));
        self.waiting.resize(self.waiting.len().max(count), 0);
        self.first_waiting += count as u64;
        self.waiting.drain(..count).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use hmtt_machine::{Cache, Lookup};

    use super::*;

    #[test]
    fn uses_and_last_stores_agree_with_a_table_of_all_lines() {
        let (shape, mut random) = (CacheShape::within(3 * 1024), fastrand::Rng::with_seed(3));
        let (mut cache, mut notes) = (Cache::new(shape), Notes::new(shape));
        // By line: the record that fetched it, and its last store. By record: the bytes used.
        let (mut lines, mut used, mut told) = (HashMap::new(), Vec::<u64>::new(), Vec::new());
        for step in 1..500_000 {
            let (line, write) = (random.u64(..100), random.bool());
            if random.u8(..20) == 0 {
                if let Some((depth, _)) = cache.remove(line) {
                    assert_eq!(
                        notes.remove(line, depth),
                        lines.remove(&line).map(|(_, by)| by).unwrap()
                    );
                }
                continue;
            }
            match cache.access(line, write) {
                Lookup::Hit { depth } => notes.promote(line, depth),
                Lookup::Miss { written_back } => {
                    let last_store = notes.replace(line, Some(used.len() as u64));
                    assert!(written_back.is_none_or(|victim| lines[&victim].1 == last_store));
                    lines.insert(line, (used.len(), Origin::NOBODY));
                    used.push(0);
                }
            }
            let (offset, size) = (random.u64(..64), 1 << random.u8(..6));
            let touch = Touch::of_data(line, write, offset, size, Origin::instruction(step));
            notes.note(touch);
            let (record, last_store) = lines.get_mut(&line).unwrap();
            (offset..(offset + size).min(64)).for_each(|byte| used[*record] |= 1 << byte);
            *last_store = if write { touch.origin } else { *last_store };
            if notes.has_news(used.len() as u64) {
                told.extend(notes.tell(None));
            }
        }
        assert!(!told.is_empty());
        told.extend(notes.tell(Some(used.len() as u64)));
        assert!(told.into_iter().eq(used.iter().map(|bytes| bytes.count_ones() as u8)));
    }
}
