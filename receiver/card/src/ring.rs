//! Reads the ring that the card fills, and notices when the card has overtaken it.
//!
//! The card never waits, and its status word wraps with the ring. A thread watches the word to
//! count laps while the reader is held up by the disk. Should the whole process be held up, the
//! bytes last read show it: they are compared with the ring again after every copy.

use std::fs::TryLockError;
use std::io;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use hmtt_protocol::packed::{self, Packed, PackedRun};
use hmtt_protocol::{BusRecord, Cycles};

use crate::config::RING_OFFSET;
use crate::mapping::Mapping;
use crate::status::{FINAL_WORD, WORD, map_memory};
use crate::{Card, Config, Error, PackedCard, Poll, Result, Status};

const RECORD: u64 = Packed::SIZE as u64;
/// A copy of this many records stays in the second-level cache.
const CHUNK_RECORDS: u64 = 1 << 13;
const WITNESS_SIZE: usize = 16 * Packed::SIZE;
const WATCH_PERIOD: Duration = Duration::from_millis(5);

/// Counts how often the card overtook the reader.
#[derive(Clone, Default)]
pub struct Overruns(Arc<AtomicU64>);

impl Overruns {
    pub fn count(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

/// How far the card has got. Positions count bytes from the start of the trace, and do not wrap.
#[derive(Clone, Copy, Default)]
struct Head {
    position: u64,
    has_ended: bool,
}

struct Shared {
    config: Config,
    memory: Mapping,
    head: Mutex<Head>,
}

impl Shared {
    /// Reads the status word, and adds `missed_laps` that it cannot show.
    fn head(&self, missed_laps: u64) -> Result<Head> {
        let size = self.config.ring_size;
        let mut head = self.head.lock().expect("nothing panics while it is held");
        let status = Status::of(&self.memory, &self.config)?;
        if let (Status::Writing(offset) | Status::Ended(offset), false) = (status, head.has_ended) {
            head.position += (offset + size - head.position % size) % size;
            head.has_ended = matches!(status, Status::Ended(_));
        }
        head.position += missed_laps * size;
        Ok(*head)
    }

    fn copy(&self, position: u64, bytes: &mut [u8]) {
        let offset = position % self.config.ring_size;
        let fits = (self.config.ring_size - offset).min(bytes.len() as u64);
        let (before_wrap, after_wrap) = bytes.split_at_mut(fits as usize);
        self.memory.read(RING_OFFSET + offset, before_wrap);
        self.memory.read(RING_OFFSET, after_wrap);
    }
}

pub struct Ring {
    shared: Arc<Shared>,
    overruns: Overruns,
    /// Where the next copy starts, and what lay just before it.
    position: u64,
    witness: Vec<u8>,
    backlog: u64,
    /// The last copy, and how many of its records have been delivered.
    chunk: Vec<u8>,
    delivered: usize,
    cycle: Cycles,
    /// The number that the next record should have.
    sequence: Option<u8>,
}

impl Ring {
    /// Clears the status word, so the card must be configured and started afterwards.
    pub fn open(config: &Config) -> Result<Self> {
        let memory = map_memory(config)?;
        if let Err(TryLockError::WouldBlock) = memory.file.try_lock() {
            return Err(Error::Busy(config.memory.clone()));
        }
        [FINAL_WORD, WORD].into_iter().for_each(|word| memory.store(word, 0));
        // The ring's end is the first witness.
        memory.write(RING_OFFSET + config.ring_size - WITNESS_SIZE as u64, &[0; WITNESS_SIZE]);
        let shared = Arc::new(Shared { config: config.clone(), memory, head: Mutex::default() });
        let watched = Arc::downgrade(&shared);
        thread::spawn(move || {
            while watched.upgrade().is_some_and(|ring| ring.head(0).is_ok_and(|h| !h.has_ended)) {
                thread::sleep(WATCH_PERIOD);
            }
        });
        Ok(Self {
            shared,
            overruns: Overruns::default(),
            position: 0,
            witness: vec![0; WITNESS_SIZE],
            backlog: 0,
            chunk: Vec::new(),
            delivered: 0,
            cycle: Cycles(0),
            sequence: None,
        })
    }

    pub fn overruns(&self) -> Overruns {
        self.overruns.clone()
    }

    /// Copies the next chunk, which is left empty if there is none.
    fn fetch(&mut self) -> Result<Poll> {
        let head = self.shared.head(0)?;
        let count = ((head.position - self.position) / RECORD).min(CHUNK_RECORDS);
        self.chunk.resize((count * RECORD) as usize, 0);
        self.delivered = 0;
        self.shared.copy(self.position, &mut self.chunk);

        let is_intact = self.is_witness_intact();
        let (now, config) = (self.shared.head(0)?, &self.shared.config);
        self.backlog = now.position - self.position;
        // The card may be anywhere in the segment after the status word's address.
        let reach = self.backlog + if now.has_ended { 0 } else { config.segment_size };
        let is_overrun = reach + WITNESS_SIZE as u64 > config.ring_size;
        if is_overrun || !is_intact {
            self.chunk.clear();
            return self.recover(now, !is_overrun).map(|lost| Poll::Open { lost });
        }
        self.position += self.chunk.len() as u64;
        self.witness.extend(&self.chunk[self.chunk.len().saturating_sub(WITNESS_SIZE)..]);
        self.witness.drain(..self.witness.len() - WITNESS_SIZE);
        Ok(if count == 0 && head.has_ended { Poll::Ended } else { Poll::Open { lost: 0 } })
    }

    fn is_witness_intact(&self) -> bool {
        self.witness == self.bytes_before(self.position)
    }

    fn bytes_before(&self, position: u64) -> [u8; WITNESS_SIZE] {
        let mut bytes = [0; WITNESS_SIZE];
        let size = self.shared.config.ring_size;
        self.shared.copy(position + size - WITNESS_SIZE as u64, &mut bytes);
        bytes
    }

    /// Skips to half a ring behind the card, and returns how many records that loses.
    fn recover(&mut self, head: Head, missed_a_lap: bool) -> Result<u64> {
        let size = self.shared.config.ring_size;
        let resume = |laps: u64| (head.position + laps * size - size / 2).next_multiple_of(RECORD);
        // Laps that nobody counted shift the records' bounds, which repeat after three of them.
        let fewest = u64::from(missed_a_lap);
        let laps = (fewest..fewest + 3).rev().max_by_key(|&laps| self.numbered_at(resume(laps)));
        let laps = laps.unwrap_or(fewest);
        let position = resume(laps);
        self.shared.head(laps)?;
        let lost = (position - self.position) / RECORD;
        self.witness = self.bytes_before(position).into();
        self.position = position;
        self.sequence = None;
        self.overruns.0.fetch_add(1, Relaxed);
        Ok(lost)
    }

    /// How many records from `position` on follow their predecessor in sequence.
    fn numbered_at(&self, position: u64) -> usize {
        let mut records = [[0; Packed::SIZE]; 256];
        self.shared.copy(position, records.as_flattened_mut());
        let sequences = records.map(|record| Packed::from_bytes(record).sequence());
        sequences.windows(2).filter(|pair| pair[0].wrapping_add(1) == pair[1]).count()
    }
}

impl Card for Ring {
    fn poll(&mut self, records: &mut Vec<BusRecord>) -> io::Result<Poll> {
        let had = records.len();
        // A chunk of idle records must not look like an idle card, or the caller would sleep.
        loop {
            let (poll, run) = self.poll_packed(usize::MAX)?;
            records.resize(had + run.records.len(), BusRecord::default());
            let packed = run.records.iter().copied().map(Packed::from_bytes);
            packed::unpack_all(packed, run.hole, run.before, &mut records[had..]);
            records.truncate(had + run.accesses);
            if run.accesses > 0 || run.records.is_empty() {
                return Ok(poll);
            }
        }
    }

    fn packed(&mut self) -> Option<&mut dyn PackedCard> {
        Some(self)
    }
}

impl PackedCard for Ring {
    fn poll_packed(&mut self, limit: usize) -> io::Result<(Poll, PackedRun<'_>)> {
        if self.delivered * Packed::SIZE == self.chunk.len() {
            let failure = |cause| io::Error::other(format!("cannot read the card: {cause}"));
            let fetched = self.fetch().map_err(failure)?;
            if self.chunk.is_empty() {
                return Ok((fetched, PackedRun::default()));
            }
        }
        let rest = &self.chunk.as_chunks().0[self.delivered..];
        let first = Packed::from_bytes(rest[0]).sequence();
        let lost = first.wrapping_sub(self.sequence.replace(first).unwrap_or(first));
        if lost > 0 {
            return Ok((Poll::Open { lost: lost.into() }, PackedRun::default()));
        }
        let hole = self.shared.config.hole();
        let run = PackedRun::starting(&rest[..rest.len().min(limit)], hole, self.cycle);
        self.cycle = run.after;
        self.sequence = Some(first.wrapping_add(run.records.len() as u8));
        self.delivered += run.records.len();
        Ok((Poll::Open { lost: 0 }, run))
    }

    fn backlog(&self) -> f64 {
        self.backlog as f64 / self.shared.config.ring_size as f64
    }
}
