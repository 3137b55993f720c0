//! Which fields each of perf's events puts into its records, from its `perf_event_attr`.

use std::io;

use rustc_hash::FxHashMap;

use super::fields::Fields;

/// The bits of `sample_type`.
pub(super) mod has {
    pub const IP: u64 = 1 << 0;
    pub const TID: u64 = 1 << 1;
    pub const TIME: u64 = 1 << 2;
    pub const ADDR: u64 = 1 << 3;
    pub const READ: u64 = 1 << 4;
    pub const CALLCHAIN: u64 = 1 << 5;
    pub const ID: u64 = 1 << 6;
    pub const CPU: u64 = 1 << 7;
    pub const PERIOD: u64 = 1 << 8;
    pub const STREAM_ID: u64 = 1 << 9;
    pub const RAW: u64 = 1 << 10;
    pub const BRANCH_STACK: u64 = 1 << 11;
    pub const REGS_USER: u64 = 1 << 12;
    pub const STACK_USER: u64 = 1 << 13;
    pub const WEIGHT: u64 = 1 << 14;
    pub const DATA_SRC: u64 = 1 << 15;
    pub const IDENTIFIER: u64 = 1 << 16;
    pub const TRANSACTION: u64 = 1 << 17;
    pub const REGS_INTR: u64 = 1 << 18;
    pub const PHYS_ADDR: u64 = 1 << 19;
    pub const WEIGHT_STRUCT: u64 = 1 << 24;
}

/// A type of event, and the type and number of the one that only carries mappings.
const HARDWARE: u32 = 0;
const DUMMY: (u32, u64) = (1, 9);
const SAMPLE_ID_ALL: u64 = 1 << 18;
const FREQUENCY: u64 = 1 << 10;
const USE_CLOCKID: u64 = 1 << 25;
const CLOCK_MONOTONIC: u64 = 1;
pub(super) const MAX_EVENTS: u64 = 1 << 12;
/// An event has an id for each CPU or thread that it was opened on.
pub(super) const MAX_IDS: u64 = 1 << 20;

#[derive(Clone, Copy)]
pub(super) struct Format {
    pub sample: u64,
    /// The events from one sample to the next, unless the kernel keeps adjusting that.
    pub fixed_period: Option<u64>,
    pub counters: u64,
    pub branches: u64,
    pub user_registers: u32,
    pub interrupt_registers: u32,
    /// Whether records other than samples end in a time and an id.
    has_trailer: bool,
    is_monotonic: bool,
    /// Cycles and the like may come with addresses, but are no sample of memory accesses.
    is_about_memory: bool,
}

impl Format {
    /// Fields that an older kernel's structure lacks are 0.
    fn parse(attributes: &[u8]) -> Self {
        let word = |index| Fields(attributes).word_at(index).unwrap_or(0);
        Self {
            sample: word(3),
            fixed_period: (word(5) & FREQUENCY == 0).then_some(word(2)),
            counters: word(4),
            branches: word(9),
            user_registers: word(10).count_ones(),
            interrupt_registers: word(12).count_ones(),
            is_about_memory: word(0) as u32 != HARDWARE && (word(0) as u32, word(1)) != DUMMY,
            has_trailer: word(5) & SAMPLE_ID_ALL != 0,
            is_monotonic: word(5) & USE_CLOCKID != 0 && word(11) >> 32 == CLOCK_MONOTONIC,
        }
    }

    /// How many of `fields` it has.
    pub fn count(&self, fields: u64) -> usize {
        (self.sample & fields).count_ones() as usize
    }

    /// The time of a record that is not a sample.
    pub fn trailing_time(&self, record: Fields) -> Option<u64> {
        let after = self.count(has::ID | has::STREAM_ID | has::CPU | has::IDENTIFIER);
        record.word_from_end(after + 1).filter(|_| self.has_trailer && self.count(has::TIME) > 0)
    }

    fn id(&self, record: Fields, is_sample: bool) -> Option<u64> {
        match (self.count(has::IDENTIFIER), self.count(has::ID), is_sample) {
            (1, _, true) => record.word_at(0),
            (1, _, false) => record.word_from_end(1),
            (_, 1, true) => record.word_at(self.count(has::IP | has::TID | has::TIME | has::ADDR)),
            (_, 1, false) => record.word_from_end(self.count(has::STREAM_ID | has::CPU) + 1),
            _ => None,
        }
    }
}

#[derive(Default)]
pub(super) struct Formats {
    all: Vec<Format>,
    by_id: FxHashMap<u64, usize>,
}

impl Formats {
    pub fn add(&mut self, attributes: &[u8], ids: &[u8]) -> io::Result<()> {
        let ids = ids.as_chunks().0.iter().map(|&id| (u64::from_le_bytes(id), self.all.len()));
        self.by_id.extend(ids);
        self.all.push(Format::parse(attributes));
        if self.all.len() as u64 > MAX_EVENTS || self.by_id.len() as u64 > MAX_IDS {
            return Err(too_many());
        }
        Ok(())
    }

    /// perf puts the id in the same place for all events. Records that it makes up have none.
    pub fn of(&self, record: Fields, is_sample: bool) -> Option<&Format> {
        let id = self.all.first()?.id(record, is_sample);
        self.all.get(id.and_then(|id| self.by_id.get(&id)).copied().unwrap_or(0))
    }

    /// Whether the samples of some event about memory have all of `fields`.
    pub fn have(&self, fields: u64) -> bool {
        self.all.iter().any(|format| format.is_about_memory && format.sample & fields == fields)
    }

    pub fn are_monotonic(&self) -> bool {
        self.all.iter().all(|format| format.is_monotonic)
    }
}

pub(super) fn too_many() -> io::Error {
    io::Error::other(format!("it has more than {MAX_EVENTS} events or {MAX_IDS} ids"))
}
