//! Moves a card's records into the capture.
//!
//! Workers take turns at the card, each for one block, and compress at the same time. A worker
//! draws a ticket with its block, and blocks are stored in the order of their tickets.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Condvar, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use hmtt_capture::{BLOCK_RECORDS, BusEncoder};
use hmtt_card::{Card, Poll};
use hmtt_protocol::BusRecord;

use crate::store::Store;
use crate::{Error, Result};

const MAX_WORKERS: usize = 4;
/// With this share of the card's buffer unread, speed counts for more than size.
const HURRY: f64 = 0.25;
const IDLE: Duration = Duration::from_micros(500);
/// How long a card that has not ended is read on, once the receiver closes.
const LAST_CALL: Duration = Duration::from_secs(1);
const UNPOISONED: &str = "no worker panics";

/// Returns once the card has ended, the receiver closes or something fails.
pub(crate) fn drain(card: Box<dyn Card>, store: &Store) {
    let intake = Mutex::new(Intake::new(card));
    let turn = (Mutex::new(0), Condvar::new());
    let workers = thread::available_parallelism().map_or(1, usize::from).min(MAX_WORKERS);
    thread::scope(|scope| {
        for _ in 0..workers {
            scope.spawn(|| work(&intake, &turn, store));
        }
    });
}

fn work(intake: &Mutex<Intake>, (turn, changed): &(Mutex<u64>, Condvar), store: &Store) {
    let (mut records, mut encoder) = (Vec::new(), BusEncoder::default());
    let next = |records: &mut _| intake.lock().expect(UNPOISONED).next(records, store);
    while let Some(Ticket { number, lost_before, hurry }) = next(&mut records) {
        if hurry {
            encoder.encode_quickly(&records)
        } else {
            encoder.encode(&records)
        }
        let turn = turn.lock().expect(UNPOISONED);
        let mut turn = changed.wait_while(turn, |turn| *turn != number).expect(UNPOISONED);
        let mut bus = store.writer.bus();
        if store.record(bus.lose(lost_before).and_then(|()| bus.append(&encoder))).is_ok() {
            store.records.fetch_add(records.len() as u64, Relaxed);
            store.lost_records.fetch_add(lost_before, Relaxed);
        }
        *turn += 1;
        changed.notify_all();
    }
}

struct Ticket {
    number: u64,
    lost_before: u64,
    hurry: bool,
}

struct Intake {
    card: Box<dyn Card>,
    open: bool,
    tickets: u64,
    /// Records that did not go into the last block, how many of them have gone into later ones,
    /// and the loss before them.
    rest: Vec<BusRecord>,
    taken: usize,
    lost: u64,
    closing_since: Option<Instant>,
}

impl Intake {
    fn new(card: Box<dyn Card>) -> Self {
        let (rest, closing_since) = Default::default();
        Self { card, open: true, tickets: 0, rest, taken: 0, lost: 0, closing_since }
    }

    fn next(&mut self, records: &mut Vec<BusRecord>, store: &Store) -> Option<Ticket> {
        store.check().ok()?;
        let mut lost_before = std::mem::take(&mut self.lost);
        let rest = &self.rest[self.taken..];
        records.clear();
        records.extend_from_slice(&rest[..rest.len().min(BLOCK_RECORDS)]);
        self.taken += records.len();
        if store.record(self.fill(records, &mut lost_before, store)).is_err() {
            self.open = false;
        }
        if records.is_empty() && lost_before == 0 {
            return None;
        }
        self.tickets += 1;
        Some(Ticket { number: self.tickets - 1, lost_before, hurry: self.card.backlog() > HURRY })
    }

    /// Reads the card until the block is full, old enough, or followed by a loss.
    fn fill(
        &mut self,
        records: &mut Vec<BusRecord>,
        lost_before: &mut u64,
        store: &Store,
    ) -> Result<()> {
        let mut since = Instant::now();
        while self.open && records.len() < BLOCK_RECORDS {
            let had = records.len();
            match self.card.poll(records).map_err(Error::Card)? {
                Poll::Ended => self.open = false,
                Poll::Open { lost } if lost == 0 || had == 0 => *lost_before += lost,
                Poll::Open { lost } => {
                    self.lost = lost;
                    self.put_back(records, had);
                    break;
                }
            }
            if records.len() > BLOCK_RECORDS {
                self.put_back(records, BLOCK_RECORDS);
            }
            let idle = records.len() == had;
            if self.open && self.should_give_up(idle, store) {
                self.open = false;
            } else if had == 0 {
                since = Instant::now();
            } else if since.elapsed() >= store.patience() {
                break;
            }
            if idle {
                thread::sleep(IDLE);
            }
        }
        Ok(())
    }

    fn put_back(&mut self, records: &mut Vec<BusRecord>, keep: usize) {
        self.rest.clear();
        self.rest.extend(records.drain(keep..));
        self.taken = 0;
    }

    fn should_give_up(&mut self, idle: bool, store: &Store) -> bool {
        store.check().is_err()
            || store.closing.load(Relaxed)
                && (idle
                    || self.closing_since.get_or_insert_with(Instant::now).elapsed() > LAST_CALL)
    }
}
