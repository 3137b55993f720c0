//! Moves a card's records into the capture.
//!
//! Workers take turns at the card, each for one block, and compress at the same time. Blocks are
//! stored in the order in which they were read.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Condvar, Mutex, MutexGuard};
use std::thread;
use std::time::Instant;

use hmtt_capture::BusEncoder;
use hmtt_card::Card;

use crate::intake::{Draft, Intake};
use crate::pace::Pace;
use crate::store::Store;

const MAX_WORKERS: usize = 4;
const UNPOISONED: &str = "no worker panics";

/// Returns once the card has ended, the receiver closes or something fails.
pub(crate) fn drain(card: Box<dyn Card>, store: &Store) {
    let workers = thread::available_parallelism().map_or(1, usize::from).min(MAX_WORKERS);
    let drain = Drain {
        store,
        intake: Mutex::new(Intake::new(card)),
        pace: Mutex::new(Pace::new(workers, Instant::now())),
        turn: Mutex::new(0),
        turn_changed: Condvar::new(),
    };
    thread::scope(|scope| {
        for _ in 0..workers {
            scope.spawn(|| drain.work());
        }
    });
}

struct Drain<'a> {
    store: &'a Store,
    intake: Mutex<Intake>,
    pace: Mutex<Pace>,
    /// The number of the block that is stored next.
    turn: Mutex<u64>,
    turn_changed: Condvar,
}

impl Drain<'_> {
    fn work(&self) {
        let (mut draft, mut encoder) = (Draft::default(), BusEncoder::default());
        while self.read(&mut draft) {
            let is_packed = draft.records.is_empty();
            if !is_packed {
                let start = Instant::now();
                encoder.encode(&draft.records);
                draft.details.encode(draft.records.len());
                self.pace().note_compressed(draft.records.len(), encoder.size(), start.elapsed());
            }
            let turn = self.turn.lock().expect(UNPOISONED);
            let waited = self.turn_changed.wait_while(turn, |turn| *turn != draft.number);
            let mut turn = waited.expect(UNPOISONED);
            if self.store.record(self.write(&mut draft, (!is_packed).then_some(&encoder))).is_ok() {
                let records = draft.records.len() + draft.packed.accesses();
                self.store.records.fetch_add(records as u64, Relaxed);
                self.store.lost_records.fetch_add(draft.lost_before, Relaxed);
            }
            *turn += 1;
            self.turn_changed.notify_all();
        }
    }

    fn pace(&self) -> MutexGuard<'_, Pace> {
        self.pace.lock().expect(UNPOISONED)
    }

    fn read(&self, draft: &mut Draft) -> bool {
        let mut intake = self.intake.lock().expect(UNPOISONED);
        let is_followed = self.store.followed.load(Relaxed);
        let should_hurry = |backlog| self.pace().should_hurry(backlog, is_followed, Instant::now());
        let hurry = intake.backlog().is_some_and(should_hurry);
        intake.next(draft, hurry, self.store)
    }

    fn write(
        &self,
        draft: &mut Draft,
        compressed: Option<&BusEncoder>,
    ) -> hmtt_capture::Result<()> {
        let mut bus = self.store.writer.bus();
        let (start, size) = (Instant::now(), bus.size());
        bus.lose(draft.lost_before)?;
        match compressed {
            Some(encoder) => bus.append_detailed(encoder, &mut draft.details)?,
            None => bus.append_packed(&draft.packed)?,
        }
        bus.write_uses(&draft.uses)?;
        self.pace().note_written(bus.size() - size, start.elapsed());
        Ok(())
    }
}
