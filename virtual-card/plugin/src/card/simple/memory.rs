//! The way from a CPU or a device, past the last-level cache, to the bus.

use std::ops::Range;

use hmtt_machine::{Cache, Line, Lookup};
use hmtt_protocol::{LINE_SHIFT, LINE_SIZE, Op};
use hmtt_vm_abi::Origin;

use super::bus::Bus;
use super::notes::{Notes, Touch};
use crate::card::truth::{Causes, Maker, Reach};

pub struct Memory {
    pub cache: Cache,
    /// If details are wanted.
    pub notes: Option<Notes>,
    pub bus: Bus,
}

impl Memory {
    /// Without `WATCHED`, there is no truth, and the caller has mostly tried `hits_newest`.
    #[inline(always)]
    pub fn touch<const WATCHED: bool>(&mut self, touch: Touch, maker: Maker, causes: &mut Causes) {
        let (Touch { line, write, .. }, has_truth) = (touch, WATCHED && causes.is_wanted());
        if !(WATCHED && self.cache.hits_newest(line, write)) {
            match self.cache.access(line, write) {
                Lookup::Hit { depth } => {
                    self.notes.iter_mut().for_each(|it| it.promote(line, depth))
                }
                Lookup::Miss { written_back } => {
                    self.bus.output.count_fill();
                    let truth = has_truth.then(|| causes.of_access(line, maker, Reach::Read));
                    let record = self.bus.access(line, Op::Read, touch.origin, truth);
                    let record = record.filter(|_| touch.bytes != 0);
                    let last_store = self.note_fetch(line, record, written_back.is_some());
                    if let Some(victim) = written_back {
                        self.write_back(victim, last_store, causes);
                    }
                }
            }
        }
        if let Some(notes) = &mut self.notes {
            notes.note(touch);
        }
        if has_truth && write {
            causes.note_store(line, maker);
        }
    }

    /// Returns the last store to the line that has made room, if it was dirty.
    #[inline(always)]
    fn note_fetch(&mut self, line: Line, record: Option<u64>, was_dirty: bool) -> Origin {
        let Some(notes) = &mut self.notes else { return Origin::NOBODY };
        if notes.has_news(self.bus.output.records) {
            self.bus.output.push_uses(&notes.tell(None));
        }
        notes.replace(line, record, was_dirty)
    }

    /// No record follows.
    pub fn tell_last_uses(&mut self) {
        if let Some(notes) = &mut self.notes {
            self.bus.output.push_uses(&notes.tell(Some(self.bus.output.records)));
        }
    }

    /// A device goes straight to memory, so the cache gives up the lines first.
    pub fn transfer(&mut self, op: Op, bytes: Range<u64>, causes: &mut Causes) {
        for line in bytes.start >> LINE_SHIFT..bytes.end.div_ceil(LINE_SIZE) {
            // A line that the device overwrites need not be saved.
            if let Some(last_store) = self.remove(line).filter(|_| op == Op::Read) {
                self.write_back(line, last_store, causes);
            }
            let truth =
                causes.is_wanted().then(|| causes.of_access(line, Maker::Device, Reach::Read));
            self.bus.access(line, op, Origin::DEVICE, truth);
        }
    }

    /// Nothing is written back.
    pub fn empty(&mut self) {
        self.cache.lines().into_iter().for_each(|line| _ = self.remove(line));
        self.bus.output.note_empty_caches();
    }

    /// Returns the line's last store, if it was dirty.
    pub fn remove(&mut self, line: Line) -> Option<Origin> {
        let (depth, is_dirty) = self.cache.remove(line)?;
        let last_store = self.notes.as_mut().map(|notes| notes.remove(line, depth));
        is_dirty.then_some(last_store.unwrap_or_default())
    }

    #[inline(always)]
    fn write_back(&mut self, line: Line, last_store: Origin, causes: &Causes) {
        if self.bus.output.is_recording {
            self.bus.output.tell_store_time(self.bus.output.store_times.of(line));
        }
        self.bus.access(line, Op::Write, last_store, causes.of_write_back(line));
    }
}
