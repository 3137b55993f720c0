//! Reads a card a block at a time. A block ends when it is full, old enough, or followed by a loss.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use std::{io, mem, thread};

use hmtt_capture::{BLOCK_RECORDS, DetailEncoder, PackedEncoder};
use hmtt_card::{Card, Poll};
use hmtt_protocol::BusRecord;

use crate::error::Error;
use crate::store::Store;

const IDLE: Duration = Duration::from_micros(500);
/// How long a card that has not ended is read on, once the receiver closes.
const LAST_CALL: Duration = Duration::from_secs(1);

/// A block on its way. Either `records` or `packed` is empty.
#[derive(Default)]
pub(crate) struct Draft {
    /// Counts the blocks from 0.
    pub number: u64,
    pub lost_before: u64,
    pub records: Vec<BusRecord>,
    pub packed: PackedEncoder,
    /// Those of `records`.
    pub details: DetailEncoder,
    /// Those of earlier records.
    pub uses: Vec<u8>,
}

impl Draft {
    /// The card's idle records count while they are packed.
    fn len(&self) -> usize {
        self.records.len() + BLOCK_RECORDS - self.packed.room()
    }
}

pub(crate) struct Intake {
    card: Box<dyn Card>,
    is_open: bool,
    blocks: u64,
    /// Records that did not go into the last block, how many of them have gone into later ones,
    /// and the loss before them.
    rest: Vec<BusRecord>,
    taken: usize,
    lost: u64,
    closing_since: Option<Instant>,
}

impl Intake {
    pub fn new(card: Box<dyn Card>) -> Self {
        Self {
            card,
            is_open: true,
            blocks: 0,
            rest: Vec::new(),
            taken: 0,
            lost: 0,
            closing_since: None,
        }
    }

    /// The share of the card's buffer that is unread, if it is a card that can be read in a hurry.
    pub fn backlog(&mut self) -> Option<f64> {
        self.card.packed().map(|card| card.backlog())
    }

    /// Replaces `draft` with the next block, and says whether there was one. In a hurry, the
    /// records stay packed.
    pub fn next(&mut self, draft: &mut Draft, hurry: bool, store: &Store) -> bool {
        if store.check().is_err() {
            return false;
        }
        let rest = &self.rest[self.taken..];
        draft.number = self.blocks;
        draft.lost_before = mem::take(&mut self.lost);
        draft.packed.clear();
        draft.records.clear();
        draft.records.extend_from_slice(&rest[..rest.len().min(BLOCK_RECORDS)]);
        self.taken += draft.records.len();
        // Packed records cannot share a block with those that were left over.
        if !hurry || draft.records.is_empty() {
            let filled = self.fill(draft, hurry, store);
            self.is_open &= store.record(filled.map_err(Error::Card)).is_ok();
        }
        self.card.take_details(draft.records.len(), &mut draft.details);
        draft.uses = self.card.take_uses();
        let is_block = draft.len() > 0 || draft.lost_before > 0 || !draft.uses.is_empty();
        self.blocks += u64::from(is_block);
        is_block
    }

    fn fill(&mut self, draft: &mut Draft, hurry: bool, store: &Store) -> io::Result<()> {
        let mut since = Instant::now();
        while self.is_open && draft.len() < BLOCK_RECORDS {
            let had = draft.len();
            let poll = match self.card.packed().filter(|_| hurry) {
                Some(card) => {
                    let (poll, run) = card.poll_packed(draft.packed.room())?;
                    draft.packed.push(&run);
                    poll
                }
                None => self.card.poll(&mut draft.records)?,
            };
            match poll {
                Poll::Ended => self.is_open = false,
                Poll::Open { lost } if lost == 0 || had == 0 => draft.lost_before += lost,
                Poll::Open { lost } => {
                    self.lost = lost;
                    self.put_back(&mut draft.records, had);
                    break;
                }
            }
            self.put_back(&mut draft.records, BLOCK_RECORDS);
            let is_idle = draft.len() == had && !matches!(poll, Poll::Open { lost: 1.. });
            if self.is_open && self.should_give_up(is_idle, store) {
                self.is_open = false;
            } else if had == 0 {
                since = Instant::now();
            } else if since.elapsed() >= store.patience() {
                break;
            }
            if is_idle {
                thread::sleep(IDLE);
            }
        }
        Ok(())
    }

    /// Leaves all but the first `keep` records for later blocks.
    fn put_back(&mut self, records: &mut Vec<BusRecord>, keep: usize) {
        if records.len() > keep {
            self.rest.clear();
            self.rest.extend(records.drain(keep..));
            self.taken = 0;
        }
    }

    fn should_give_up(&mut self, is_idle: bool, store: &Store) -> bool {
        store.check().is_err()
            || store.closing.load(Relaxed)
                && (is_idle
                    || self.closing_since.get_or_insert_with(Instant::now).elapsed() > LAST_CALL)
    }
}

#[cfg(test)]
mod tests {
    use hmtt_capture::{Capture, CardKind, Manifest, Writer};
    use hmtt_card::{Config, Ending, Registers, Ring, Simulator};
    use hmtt_protocol::{Cycles, Op, PhysAddr};

    use super::*;

    #[test]
    fn records_and_losses_keep_their_places_when_some_blocks_stay_packed() {
        let (folder, mut random) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(5));
        let (settings, path) = (folder.path().join("card.toml"), folder.path().join("capture"));
        let config = Config { segment_size: 1 << 20, ring_size: 16 << 20, ..Simulator::config() };
        let mut card = Simulator::create(&settings, &config).unwrap();
        let config = Config::read(&settings).unwrap();
        let mut intake = Intake::new(Box::new(Ring::open(&config).unwrap()));
        Registers::open(&config).unwrap().configure(&config);

        // Each record with the loss just before it.
        let (mut fed, mut cycle) = (Vec::new(), 0);
        for (lost, count) in [(0, 400_000), (3, 1), (255, 70_000), (1, 9), (7, 200_000)] {
            card.lose(lost);
            for number in 0..count {
                let op = if random.bool() { Op::Read } else { Op::Write };
                let address = PhysAddr(random.u64(4 << 30..64 << 30));
                let record = BusRecord::new(Cycles(cycle), address, op);
                card.feed(&[record]).unwrap();
                fed.push((if number == 0 { lost } else { 0 }, record));
                cycle += random.u64(..300);
            }
        }
        card.finish(Ending::TopBit);

        let store = Store::new(Writer::create(&path, Manifest::new(CardKind::Real)).unwrap());
        let (mut draft, mut packed) = (Draft::default(), 0);
        for hurry in [false, true, true].into_iter().cycle() {
            if !intake.next(&mut draft, hurry, &store) {
                break;
            }
            let mut bus = store.writer.bus();
            bus.lose(draft.lost_before).unwrap();
            bus.write(&draft.records).unwrap();
            bus.append_packed(&draft.packed).unwrap();
            packed += draft.packed.accesses();
        }
        store.writer.finish().unwrap();
        assert!((1..fed.len()).contains(&packed), "{packed}");

        let capture = Capture::open(&path).unwrap();
        let (mut reader, mut records, mut stored) = (capture.reader(), Vec::new(), Vec::new());
        for (number, block) in capture.bus_blocks().iter().enumerate() {
            reader.bus(number, &mut records).unwrap();
            let losses = std::iter::once(block.lost_before).chain(std::iter::repeat(0));
            stored.extend(losses.zip(records.drain(..)));
        }
        assert!(stored == fed);
    }
}
