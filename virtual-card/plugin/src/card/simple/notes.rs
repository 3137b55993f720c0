//! For each line in the cache: which of its bytes were used, and which store came last.

use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
use std::mem::replace;

use hmtt_machine::{CacheShape, Line};
use hmtt_vm_abi::Origin;

const WAYS: usize = CacheShape::MAX_WAYS as usize;
const NO_RECORD: u64 = u64::MAX;
const NO_SLOT: u32 = u32::MAX;
const DUE: usize = 8;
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

#[derive(Clone, Copy)]
struct Note {
    used: u64,
    last_store: Origin,
    fetched_by: u64,
}

impl Note {
    const fn of(record: u64) -> Self {
        Self { used: 0, last_store: Origin::NOBODY, fetched_by: record }
    }
}

/// All that a hit on a set's newest line needs, which is most of the work.
#[derive(Clone, Copy)]
#[repr(align(32))]
struct Front {
    newest: Note,
    /// The slots of the other lines in the cache's order, four bits each.
    order: u64,
}

pub struct Notes {
    /// By set.
    fronts: Box<[Front]>,
    /// By slot, of which each set has [`WAYS`].
    older: Box<[Note]>,
    /// The slots of the last victims, and the notes that are to go there. Such a slot is seldom in
    /// the host's cache, and waiting for it would take longer than all the rest of a miss.
    due_slots: [u32; DUE],
    due_notes: [Note; DUE],
    oldest_due: usize,
    ways: usize,
    /// How many bytes were used of what each record fetched, from the record `first_waiting` on.
    waiting: Vec<u8>,
    first_waiting: u64,
    batch: usize,
}

impl Notes {
    pub fn new(shape: CacheShape) -> Self {
        let (sets, empty) = (shape.sets as usize, Note::of(NO_RECORD));
        Self {
            fronts: vec![Front { newest: empty, order: 0xfedc_ba98_7654_3210 }; sets].into(),
            older: vec![empty; sets * WAYS].into(),
            due_slots: [NO_SLOT; DUE],
            due_notes: [empty; DUE],
            oldest_due: 0,
            ways: shape.ways as usize,
            waiting: Vec::new(),
            first_waiting: 0,
            batch: (TURNOVERS * sets * WAYS).max(FEWEST_WAITING),
        }
    }

    #[inline(always)]
    fn set(&self, line: Line) -> usize {
        line as usize & (self.fronts.len() - 1)
    }

    #[inline(always)]
    fn front(&mut self, line: Line) -> &mut Front {
        let set = self.set(line);
        // SAFETY: the number of sets is a power of two, so the masked index is below it.
        unsafe { self.fronts.get_unchecked_mut(set) }
    }

    /// The line is the newest of its set.
    #[inline(always)]
    pub fn note(&mut self, touch: Touch) {
        let note = &mut self.front(touch.line).newest;
        note.used |= touch.bytes;
        if touch.write {
            note.last_store = touch.origin;
        }
    }

    /// Puts the slot of the line at `depth`, which is not 0, first in the order, and returns it.
    #[inline(always)]
    fn reorder(&mut self, line: Line, depth: usize) -> usize {
        let (shift, order) = (4 * (depth - 1), &mut self.front(line).order);
        let (slot, newer) = (*order >> shift & 0xf, (1 << shift) - 1);
        *order = *order & (!newer << 4) | (*order & newer) << 4 | slot;
        self.set(line) * WAYS + slot as usize
    }

    #[inline(always)]
    fn older(&mut self, slot: usize) -> &mut Note {
        // No early exit, so that the compiler compares all at once.
        if self.due_slots.iter().fold(false, |found, due| found | (*due == slot as u32)) {
            self.store_all_due();
        }
        &mut self.older[slot]
    }

    /// The line at `depth` has become the newest of its set.
    #[inline(always)]
    pub fn promote(&mut self, line: Line, depth: usize) {
        if depth > 0 {
            let (slot, displaced) = (self.reorder(line, depth), self.front(line).newest);
            self.front(line).newest = replace(self.older(slot), displaced);
        }
    }

    /// The line has replaced the oldest of its set, whose last store this returns if it was dirty.
    /// `record` is the number of the one that fetched it, if its use is to be told.
    #[inline(always)]
    pub fn replace(&mut self, line: Line, record: Option<u64>, was_dirty: bool) -> Origin {
        let slot = self.reorder(line, self.ways - 1);
        let last_store = if was_dirty { self.older(slot).last_store } else { Origin::NOBODY };
        let displaced =
            replace(&mut self.front(line).newest, Note::of(record.unwrap_or(NO_RECORD)));
        prefetch(&self.older[slot]);
        self.store_later(slot as u32, displaced);
        last_store
    }

    /// The line at `depth` has been taken out. Returns its last store.
    pub fn remove(&mut self, line: Line, depth: usize) -> Origin {
        self.promote(line, depth);
        let removed = replace(&mut self.front(line).newest, Note::of(NO_RECORD));
        self.settle(removed);
        // That makes the newest the oldest.
        (1..self.ways).for_each(|_| self.promote(line, self.ways - 1));
        removed.last_store
    }

    /// Makes room by storing the note that has been due for longest.
    #[inline(always)]
    fn store_later(&mut self, slot: u32, note: Note) {
        let place = self.oldest_due % DUE;
        self.oldest_due = place + 1;
        let slot = replace(&mut self.due_slots[place], slot);
        let note = replace(&mut self.due_notes[place], note);
        if let Some(victim) = self.older.get_mut(slot as usize).map(|it| replace(it, note)) {
            self.settle(victim);
        }
    }

    #[inline(never)]
    fn store_all_due(&mut self) {
        (0..DUE).for_each(|_| self.store_later(NO_SLOT, Note::of(NO_RECORD)));
    }

    #[inline(always)]
    fn settle(&mut self, Note { used, fetched_by: record, .. }: Note) {
        if let Some(place) = record.checked_sub(self.first_waiting).filter(|_| record != NO_RECORD)
        {
            let place = place as usize;
            if place >= self.waiting.len() {
                self.waiting.resize(place + FEWEST_WAITING, 0);
            }
            self.waiting[place] = used.count_ones() as u8;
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
        self.store_all_due();
        (0..self.fronts.len()).for_each(|set| self.settle(self.fronts[set].newest));
        (0..self.older.len()).for_each(|slot| self.settle(self.older[slot]));
        self.waiting.resize(self.waiting.len().max(count), 0);
        self.first_waiting += count as u64;
        self.waiting.drain(..count).collect()
    }
}

#[inline(always)]
fn prefetch(note: &Note) {
    for word in [&note.used, &note.fetched_by] {
        // SAFETY: every x86-64 has the instruction, and it changes nothing that a program can see.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(std::ptr::from_ref(word).cast()) };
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
                    let last_store =
                        notes.replace(line, Some(used.len() as u64), written_back.is_some());
                    assert!(written_back.is_none_or(|victim| lines[&victim].1 == last_store));
                    lines.insert(line, (used.len(), Origin::NOBODY));
                    used.push(0);
                }
            }
            let (offset, size) = (random.u64(..64), 1 << random.u8(..6));
            let (bytes, origin) = (((1 << size) - 1) << offset, Origin::instruction(step));
            let touch = Touch { line, write, bytes, origin };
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
