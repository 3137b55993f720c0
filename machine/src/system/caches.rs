//! Where each line is: in the shared last level, and perhaps in some CPUs' own two as well.
//!
//! Each level holds all that the ones before it do, and spares a line that they still have. So the last
//! level knows who has a line, whether it is dirty, and in the end how much of it was used.

use super::core::Completion;
use super::first_level::{Entry, FirstLevel};
use super::level::{Level, Slot};
use super::requests::{RequestKind, Requests, Ticket};
use crate::{Line, Picoseconds, Spec};

const RUN_AHEAD: Line = 4;
const CODE_LINES: usize = 1 << 10;
/// In a note's `fetch`, beside the ticket.
const DIRTY: u64 = 1 << 63;
/// The line may be owned in its holder's first level.
const WRITTEN: u64 = 1 << 62;

#[derive(Clone, Copy, Default)]
#[repr(align(32))]
struct Note {
    used: u64,
    last_store: u64,
    /// A bit for each CPU that has the line.
    holders: u64,
    fetch: u64,
}

#[derive(Clone, Copy, Default)]
struct SecondEntry {
    ready: Picoseconds,
    shared_slot: Slot,
}

pub(super) struct Private {
    pub first: FirstLevel,
    /// The first level for code. It is mapped directly, and larger to make up for that.
    pub code: Box<[Line; CODE_LINES]>,
    second: Level,
    second_entries: Box<[SecondEntry]>,
    /// When the way from the last level is free for another line.
    port_free: Picoseconds,
}

/// A line that one CPU wants in its second level.
#[derive(Clone, Copy)]
pub(super) struct Fetch {
    pub line: Line,
    /// `None` for one that is about to be overwritten whole, and so needs no read.
    pub kind: Option<RequestKind>,
    pub origin: u64,
    /// When its instruction has issued, and when it can start.
    pub issued: Picoseconds,
    pub time: Picoseconds,
}

#[derive(Clone, Copy)]
pub(super) struct Fetched {
    pub done: Completion,
    pub shared_slot: Slot,
}

pub(super) struct Caches {
    pub private: Vec<Private>,
    shared: Level,
    notes: Box<[Note]>,
    pub second_latency: Picoseconds,
    pub shared_latency: Picoseconds,
    line_time: Picoseconds,
    /// The ticket that fetched each evicted line, and how many of its bytes were used.
    pub uses: Vec<(Ticket, u8)>,
}

impl Note {
    #[inline(always)]
    fn ticket(&self) -> Ticket {
        self.fetch & !(DIRTY | WRITTEN)
    }

    #[inline(always)]
    fn merge(&mut self, entry: &Entry) {
        self.used |= entry.used;
        if entry.is_owned() {
            self.last_store = entry.last_store;
        }
    }
}

impl Private {
    #[inline(always)]
    pub fn code_entry(&mut self, line: Line) -> &mut Line {
        &mut self.code[(line ^ line >> 10) as usize % CODE_LINES]
    }

    #[inline(always)]
    pub fn has_in_second(&self, line: Line) -> bool {
        self.second.find(self.second.place(line)).is_some()
    }
}

impl Caches {
    pub fn new(spec: &Spec, cpus: usize) -> Self {
        let private = |_| {
            let second = Level::new(spec.l2.sets(), spec.l2.ways, false);
            let second_entries = vec![SecondEntry::default(); second.slots()].into();
            Private {
                first: FirstLevel::new(spec.l1),
                code: Box::new([Line::MAX; _]),
                second,
                second_entries,
                port_free: 0,
            }
        };
        let shared = Level::new(spec.llc.sets(), spec.llc.ways, true);
        Self {
            private: (0..cpus).map(private).collect(),
            notes: vec![Note::default(); shared.slots()].into(),
            shared,
            second_latency: (spec.l2.latency_ns * 1e3) as Picoseconds,
            shared_latency: (spec.llc.latency_ns * 1e3) as Picoseconds,
            line_time: (spec.core.line_ns * 1e3) as Picoseconds,
            uses: Vec::new(),
        }
    }

    /// The request that brought the line in that slot of the last level.
    #[inline(always)]
    pub fn ticket_of(&self, slot: Slot) -> Ticket {
        self.notes[slot as usize].ticket()
    }

    /// A hit in the CPU's second level, perhaps on a line that is still on its way.
    #[inline(always)]
    pub fn find_in_second(&mut self, cpu: usize, line: Line, time: Picoseconds) -> Option<Fetched> {
        let Private { second, second_entries, .. } = &mut self.private[cpu];
        let slot = second.find(second.place(line))?;
        second.promote(slot);
        let SecondEntry { ready, shared_slot } = second_entries[slot as usize];
        let hit = time + self.second_latency;
        let ticket = if ready > hit { self.ticket_of(shared_slot) } else { 0 };
        Some(Fetched { done: Completion { time: hit.max(ready), ticket }, shared_slot })
    }

    /// For a line that is not in the CPU's second level.
    #[inline]
    pub fn fetch(&mut self, cpu: usize, mut fetch: Fetch, requests: &mut Requests) -> Fetched {
        let port_free = &mut self.private[cpu].port_free;
        // One that starts later must not hold up those that follow it in the program.
        *port_free = (*port_free).max(fetch.issued) + self.line_time;
        fetch.time = fetch.time.max(*port_free - self.line_time);
        let fetched = self.fetch_shared(cpu, fetch, requests);
        let Private { first, second, second_entries, .. } = &mut self.private[cpu];
        let place = second.place(fetch.line);
        let mut slot = second.oldest(place);
        for spared in 1.. {
            let Some(victim) = second.key_in(slot) else { break };
            let in_first = first.find(victim);
            if in_first.is_some() && spared < second.ways() {
                second.promote(slot);
                slot = second.oldest(place);
                continue;
            }
            let note = &mut self.notes[second_entries[slot as usize].shared_slot as usize];
            in_first.and_then(|index| first.take(index)).inspect(|(entry, _)| note.merge(entry));
            note.holders &= !(1 << cpu);
            break;
        }
        second.fill(slot, place);
        second_entries[slot as usize] =
            SecondEntry { ready: fetched.done.time, shared_slot: fetched.shared_slot };
        fetched
    }

    #[inline(always)]
    fn fetch_shared(&mut self, cpu: usize, fetch: Fetch, requests: &mut Requests) -> Fetched {
        let Fetch { line, kind, origin, time, .. } = fetch;
        let (place, mut done) =
            (self.shared.place(line), Completion { time: time + self.shared_latency, ticket: 0 });
        if let Some(shared_slot) = self.shared.find(place) {
            self.shared.promote(shared_slot);
            if self.notes[shared_slot as usize].fetch & WRITTEN != 0
                && self.disown(line, shared_slot)
            {
                done.time += self.shared_latency;
            }
            self.notes[shared_slot as usize].holders |= 1 << cpu;
            return Fetched { done, shared_slot };
        }
        // Misses mostly come in runs, and a victim's note is seldom in the host's own cache.
        let later_victim = self.shared.oldest(self.shared.place(line + RUN_AHEAD));
        prefetch_index::prefetch_index(&self.notes, later_victim as usize);
        let mut slot = self.shared.oldest(place);
        for _ in 1..self.shared.ways() {
            if self.notes[slot as usize].holders == 0 {
                break;
            }
            self.shared.promote(slot);
            slot = self.shared.oldest(place);
        }
        let mut fetched_by = 0;
        if let Some(kind) = kind {
            (done.time, done.ticket) = requests.read(line, kind, origin, time);
            fetched_by = if matches!(kind, RequestKind::Demand | RequestKind::Prefetch) {
                done.ticket
            } else {
                0
            };
        } else {
            done.time = done.time.max(requests.controller.finish_writing(line, time));
        }
        if let Some(written) = self.evict(slot, time, requests) {
            done = done.max(written);
        }
        self.shared.fill(slot, place);
        self.notes[slot as usize] =
            Note { holders: 1 << cpu, fetch: fetched_by, ..Note::default() };
        Fetched { done, shared_slot: slot }
    }

    /// Puts a line of the second level into the first, and returns its entry.
    #[inline(always)]
    pub fn fill_first(&mut self, cpu: usize, line: Line, fetched: Fetched) -> usize {
        let first = &mut self.private[cpu].first;
        let index = first.oldest(line);
        if let Some((entry, slot)) = first.take(index) {
            self.notes[slot as usize].merge(&entry);
        }
        first.entries[index] = Entry::new(line, fetched.done.time);
        first.shared_slots[index] = fetched.shared_slot;
        index
    }

    /// Lets the CPU write the line in that entry. Returns whether others had to give it up.
    #[inline(always)]
    pub fn own(&mut self, cpu: usize, index: usize) -> bool {
        let first = &mut self.private[cpu].first;
        first.entries[index].set_owned(true);
        let (line, slot) = (first.entries[index].line(), first.shared_slots[index]);
        let note = &mut self.notes[slot as usize];
        note.fetch |= DIRTY | WRITTEN;
        let others = note.holders & !(1 << cpu);
        if others != 0 {
            self.invalidate(line, slot, others);
        }
        others != 0
    }

    /// The holder's next store must ask again. Returns whether there is a holder.
    fn disown(&mut self, line: Line, slot: Slot) -> bool {
        let note = &mut self.notes[slot as usize];
        note.fetch &= !WRITTEN;
        for cpu in crate::code::bits(note.holders) {
            let first = &mut self.private[cpu].first;
            if let Some(index) = first.find(line) {
                note.merge(&first.entries[index]);
                first.entries[index].set_owned(false);
            }
        }
        note.holders != 0
    }

    fn invalidate(&mut self, line: Line, slot: Slot, cpus: u64) {
        let note = &mut self.notes[slot as usize];
        note.holders &= !cpus;
        for cpu in crate::code::bits(cpus) {
            let Private { first, second, .. } = &mut self.private[cpu];
            first
                .find(line)
                .and_then(|index| first.take(index))
                .inspect(|(entry, _)| note.merge(entry));
            second.find(second.place(line)).into_iter().for_each(|slot| second.clear(slot));
        }
    }

    /// Returns when the controller has taken the line, if it was dirty.
    #[inline(always)]
    fn evict(
        &mut self,
        slot: Slot,
        time: Picoseconds,
        requests: &mut Requests,
    ) -> Option<Completion> {
        let (line, holders) = (self.shared.key_in(slot)?, self.notes[slot as usize].holders);
        if holders != 0 {
            self.invalidate(line, slot, holders);
        }
        let note = self.notes[slot as usize];
        if note.ticket() != 0 {
            self.uses.push((note.ticket(), note.used.count_ones() as u8));
        }
        (note.fetch & DIRTY != 0).then(|| {
            let (time, ticket) =
                requests.write(line, RequestKind::WriteBack, note.last_store, time);
            Completion { time, ticket }
        })
    }

    /// Takes the line out of all caches. With `saves`, writes it back if it is dirty.
    pub fn remove(
        &mut self,
        line: Line,
        saves: bool,
        time: Picoseconds,
        requests: &mut Requests,
    ) -> Option<Completion> {
        for private in &mut self.private {
            let entry = private.code_entry(line);
            *entry = if *entry == line { Line::MAX } else { *entry };
        }
        let slot = self.shared.find(self.shared.place(line))?;
        if !saves {
            self.notes[slot as usize].fetch &= !DIRTY;
        }
        let written = self.evict(slot, time, requests);
        self.shared.clear(slot);
        self.notes[slot as usize] = Note::default();
        written
    }

    /// Takes every line out, and saves none.
    pub fn empty(&mut self, time: Picoseconds, requests: &mut Requests) {
        self.private.iter_mut().for_each(|private| private.code.fill(Line::MAX));
        for slot in 0..self.shared.slots() as Slot {
            self.notes[slot as usize].fetch &= !DIRTY;
            self.evict(slot, time, requests);
        }
        self.shared.clear_all();
        self.notes.fill(Note::default());
    }

    /// Writes the line back if it is dirty, and keeps it.
    pub fn write_back(
        &mut self,
        line: Line,
        time: Picoseconds,
        requests: &mut Requests,
    ) -> Option<Completion> {
        let slot = self.shared.find(self.shared.place(line))?;
        self.disown(line, slot);
        let note = &mut self.notes[slot as usize];
        (note.fetch & DIRTY != 0).then(|| {
            note.fetch &= !DIRTY;
            let (time, ticket) =
                requests.write(line, RequestKind::WriteBack, note.last_store, time);
            Completion { time, ticket }
        })
    }

    /// As if every dirty line had been written back.
    pub fn clean(&mut self) {
        self.notes.iter_mut().for_each(|note| note.fetch &= !(DIRTY | WRITTEN));
        let entries = self.private.iter_mut().flat_map(|private| &mut private.first.entries);
        entries.for_each(|entry| entry.set_owned(false));
    }

    /// As [`Self::uses`], for the lines that are still here.
    pub fn uses_so_far(&mut self) -> impl Iterator<Item = (Ticket, u8)> {
        for Private { first, .. } in &self.private {
            for (entry, &slot) in first.entries.iter().zip(&first.shared_slots) {
                self.notes[slot as usize].used |= entry.used;
            }
        }
        let fetched = self.notes.iter().filter(|note| note.ticket() != 0);
        fetched.map(|note| (note.ticket(), note.used.count_ones() as u8))
    }
}
