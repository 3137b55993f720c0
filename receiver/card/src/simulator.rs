//! The card's side of the registers and the ring, in plain files that another process maps.
//!
//! Like the card it takes the ring's place and size from its registers, reports whole segments,
//! and never waits for the reader. It has no command window: it runs whenever it is fed.

use std::ops::RangeInclusive;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use hmtt_files::Output;
use hmtt_protocol::packed::{Hole, Packed, Packer};
use hmtt_protocol::{BusRecord, Cycles, LINE_SHIFT};

use crate::config::{MAP_REGISTERS, RING_OFFSET, WINDOW_SIZE};
use crate::mapping::Mapping;
use crate::registers::*;
use crate::status::{ENDED, FINAL_WORD, WORD, map_memory};
use crate::{Config, Error, Registers, Result};

/// What the control register holds until the receiver's last write.
const UNCONFIGURED: u64 = u64::MAX;
/// The highest that a record can name.
const LAST_LINE: u64 = (1 << 31) - 1;

/// How the status word says that the trace is over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    TopBit,
    /// As older cards do: the word returns to 0, and the next one holds the last address.
    ReturnToZero,
}

pub struct Simulator {
    registers: Mapping,
    memory: Mapping,
    hole: Hole,
    packer: Packer,
    /// The time of the first record, at which the card's clock starts.
    origin: Option<u64>,
    packed: Vec<u8>,
    written: u64,
    replayed: Replayed,
}

/// Where a trace that is being replayed stands.
#[derive(Default)]
struct Replayed {
    /// The sequence number that follows its last record.
    next: Option<u8>,
    /// Its time since a filter was first set. Until then, its bytes pass as they are.
    filtered_for: Option<u64>,
}

impl Simulator {
    /// The settings of a simulated card, with the smallest ring that a real one has.
    pub fn config() -> Config {
        Config {
            registers: "registers".into(),
            memory: "memory".into(),
            command_device: "commands".into(),
            status_address: 80 << 30,
            ring_size: 512 << 20,
            address_map: vec![0; MAP_REGISTERS],
            command_window: 63 << 30,
            ..Config::default()
        }
    }

    /// Writes `config` to `path`, for `hmtt receive --card`, and makes the devices beside it.
    /// The file appears last and whole, and never in place of a real card's.
    pub fn create(path: &Path, config: &Config) -> Result<Self> {
        let refuse =
            |cause: &dyn ToString| Error::Config { path: path.into(), problem: cause.to_string() };
        config.check().map_err(|problem| refuse(&problem))?;
        let text = toml::to_string(config).map_err(|cause| refuse(&cause))?;
        let settings = Output::create(path, 0o666)?.holding(text)?;
        let mut placed = config.clone();
        let devices = [
            (&mut placed.registers, BAR_SIZE),
            (&mut placed.memory, RING_OFFSET + config.ring_size),
            (&mut placed.command_device, config.command_window + WINDOW_SIZE),
        ];
        let mut drafts = Vec::new();
        for (device, size) in devices {
            *device = path.with_file_name(&device);
            let draft = Output::create(device, 0o666)?;
            draft.file().set_len(size).map_err(|cause| hmtt_files::Error::write(device, cause))?;
            drafts.push(draft);
        }
        Output::publish_all(drafts)?;
        let Registers(registers) = Registers::open(&placed)?;
        registers.store(CONTROL, UNCONFIGURED);
        settings.publish()?;
        Ok(Self {
            registers,
            memory: map_memory(&placed)?,
            hole: config.hole(),
            packer: Packer::new(config.hole()),
            origin: None,
            packed: Vec::new(),
            written: 0,
            replayed: Replayed::default(),
        })
    }

    /// Waits for a receiver to set the card up, and says whether one has. Nothing may be fed before.
    pub fn await_receiver(&self, limit: Duration) -> bool {
        let since = Instant::now();
        let is_configured = || self.registers.load(CONTROL) != UNCONFIGURED;
        while !is_configured() && since.elapsed() < limit {
            thread::sleep(Duration::from_millis(2));
        }
        is_configured()
    }

    /// Whether the receiver has asked the card to stop, which `finish` then does.
    pub fn is_stopped(&self) -> bool {
        self.registers.load(STOP) == STOP_VALUE
    }

    /// Packs the records that pass the filter into the ring.
    pub fn feed(&mut self, records: &[BusRecord]) -> Result<()> {
        let filter = self.filter();
        let mut packed = std::mem::take(&mut self.packed);
        for &record in records {
            let origin = *self.origin.get_or_insert(record.cycle.0);
            // What is not in the DIMM never reaches its bus.
            let address = self.hole.dimm(record.address());
            if address.is_some_and(|address| filter.contains(&(address.0 >> LINE_SHIFT))) {
                let cycle = Cycles(record.cycle.0.saturating_sub(origin));
                let record = BusRecord { cycle, ..record };
                self.packer.pack(record, |record| packed.extend(record.to_bytes()))?;
            }
        }
        self.feed_bytes(&packed);
        packed.clear();
        self.packed = packed;
        Ok(())
    }

    /// Takes the next part of a classic trace, in whole records unless it is the last. Those that
    /// pass the filter are numbered anew, and keep their times and the trace's own losses.
    pub fn replay(&mut self, bytes: &[u8]) -> Result<()> {
        let mut records = bytes.as_chunks().0.iter().copied().map(Packed::from_bytes);
        let filter = self.filter();
        let passes_all = filter.contains(&0) && filter.contains(&LAST_LINE);
        let mut cycle = match self.replayed.filtered_for {
            Some(cycle) => cycle,
            None if passes_all => {
                let last = records.next_back().map(|record| record.sequence().wrapping_add(1));
                self.replayed.next = last.or(self.replayed.next);
                self.feed_bytes(bytes);
                return Ok(());
            }
            None => {
                self.lose(self.replayed.next.unwrap_or(0).into());
                0
            }
        };
        let mut packed = Vec::new();
        for record in records {
            let expected = self.replayed.next.replace(record.sequence().wrapping_add(1));
            self.lose(expected.map_or(0, |next| record.sequence().wrapping_sub(next)).into());
            cycle += record.cycles();
            if !record.is_idle() && filter.contains(&(record.address().0 >> LINE_SHIFT)) {
                let record = record.unpack(Cycles(cycle), self.hole);
                self.packer.pack(record, |record| packed.extend(record.to_bytes()))?;
            }
        }
        self.replayed.filtered_for = Some(cycle);
        self.feed_bytes(&packed);
        Ok(())
    }

    /// The DIMM's lines that pass.
    fn filter(&self) -> RangeInclusive<u64> {
        self.registers.load(FILTER_START)..=self.registers.load(FILTER_END)
    }

    /// Drops `count` records inside the card. Their numbers show it, modulo 256.
    pub fn lose(&mut self, count: u64) {
        self.packer.skip(count);
    }

    /// Writes records that are packed already.
    pub fn feed_bytes(&mut self, mut bytes: &[u8]) {
        let [size, segment] = [RING_SIZE, SEGMENT_SIZE].map(|at| self.registers.load(at));
        while !bytes.is_empty() {
            let room = segment - self.written % segment;
            let (now, later) = bytes.split_at(bytes.len().min(room as usize));
            self.memory.write(RING_OFFSET + self.written % size, now);
            self.written += now.len() as u64;
            if self.written.is_multiple_of(segment) {
                self.publish();
            }
            bytes = later;
        }
    }

    /// Reports all that is written, without waiting for the segment's end as the card would.
    pub fn publish(&self) {
        self.memory.store(WORD, self.address());
    }

    pub fn finish(self, ending: Ending) {
        match ending {
            Ending::TopBit => self.memory.store(WORD, self.address() | ENDED),
            Ending::ReturnToZero => {
                self.memory.store(FINAL_WORD, self.address());
                self.memory.store(WORD, 0);
            }
        }
    }

    fn address(&self) -> u64 {
        self.registers.load(RING_ADDRESS) + self.written % self.registers.load(RING_SIZE)
    }
}
