//! Reads the blocks of a capture as its writer adds them.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use hmtt_annotate::{Annotator, Needs};
use hmtt_capture::{BLOCK_RECORDS, Capture, Reader};
use hmtt_protocol::BusRecord;
use hmtt_protocol::event::Event;

use super::{Desk, News, Settings};
use crate::alert::Clock;
use crate::{Error, Status};

/// How long an access waits for events that may explain it. Every alert is this late.
const LOOK_AHEAD: Duration = Duration::from_millis(1);
const POLL_EVERY: Duration = Duration::from_micros(500);
/// How long to work through a backlog before looking at the capture again.
const ROUND: Duration = Duration::from_millis(50);
const BEHIND_AFTER: Duration = Duration::from_millis(500);
/// Records that wait for events in memory. More wait in the capture.
const MOST_HELD: usize = 1 << 22;
/// After this long without an event, accesses are judged without those that may still come.
const PATIENCE: Duration = Duration::from_secs(5);

struct Feed<'a> {
    desk: Desk<'a>,
    annotator: Annotator,
    next_bus: usize,
    next_events: usize,
    records: Vec<BusRecord>,
    events: Vec<Event>,
    /// Records of damaged blocks, which the annotator has not been told of.
    lost: u64,
    last_event: Instant,
    has_run_blind: bool,
}

pub(super) fn follow(
    mut capture: Capture,
    settings: &Settings,
    stop: &AtomicBool,
    tell: &mut dyn FnMut(News),
) -> Result<(), Error> {
    let clock = Clock { ns_per_cycle: capture.manifest().cycle_ns };
    let mut feed = Feed {
        desk: Desk::new(settings, clock, tell),
        annotator: Annotator::new(clock.ns_per_cycle, LOOK_AHEAD, Needs::OBJECTS_AND_EVENTS),
        next_bus: 0,
        next_events: 0,
        records: Vec::new(),
        events: Vec::new(),
        lost: 0,
        last_event: Instant::now(),
        has_run_blind: false,
    };
    let mut caught_up = Instant::now();
    while !stop.load(Ordering::Relaxed) && !settings.scope.has_ended(feed.desk.watcher.time()) {
        capture.refresh()?;
        let read_any = feed.round(&capture)?;
        if feed.unread(&capture) == 0 {
            caught_up = Instant::now();
            if !capture.is_being_written() && !read_any {
                feed.flush()?;
                break;
            }
        }
        if feed.desk.status_is_due() {
            let behind = (caught_up.elapsed() > BEHIND_AFTER).then(|| feed.unread(&capture));
            feed.report(&capture, Status { behind, ..Status::default() });
        }
        if !read_any {
            std::thread::sleep(POLL_EVERY);
        }
    }
    feed.report(&capture, Status { ended: true, ..Status::default() });
    Ok(())
}

impl Feed<'_> {
    fn unread(&self, capture: &Capture) -> u64 {
        capture.bus_blocks()[self.next_bus..].iter().map(|block| u64::from(block.count)).sum()
    }

    /// Takes from the two streams in turn, so that neither piles up in memory.
    fn round(&mut self, capture: &Capture) -> Result<bool, Error> {
        let (mut reader, began) = (capture.reader(), Instant::now());
        let before = (self.next_bus, self.next_events);
        while began.elapsed() < ROUND {
            let held = self.annotator.held();
            let has_bus = self.next_bus < capture.bus_blocks().len();
            let has_events = self.next_events < capture.event_blocks().len();
            let is_silent = self.last_event.elapsed() > PATIENCE || !capture.is_being_written();
            if has_events && (!has_bus || held >= BLOCK_RECORDS / 2) {
                self.take_events(&mut reader);
            } else if has_bus && held < MOST_HELD {
                self.take_records(capture, &mut reader);
            } else if is_silent && (has_bus || held > 0 && self.next_events == 0) {
                self.run_blind()?;
            } else {
                break;
            }
            self.annotator.drain(&mut |batch| self.desk.see(batch))?;
        }
        Ok(before != (self.next_bus, self.next_events))
    }

    fn take_records(&mut self, capture: &Capture, reader: &mut Reader) {
        self.lost += capture.bus_blocks()[self.next_bus].lost_before;
        match reader.bus(self.next_bus, &mut self.records) {
            Ok(()) => self.annotator.push_records(&self.records, std::mem::take(&mut self.lost)),
            Err(damage) => {
                self.lost += damage.count;
                (self.desk.tell)(News::Warning(damage.to_string()));
            }
        }
        self.next_bus += 1;
    }

    fn take_events(&mut self, reader: &mut Reader) {
        if let Err(damage) = reader.events(self.next_events, &mut self.events) {
            (self.desk.tell)(News::Warning(damage.to_string()));
        }
        self.annotator.push_events(self.events.drain(..));
        self.next_events += 1;
        self.last_event = Instant::now();
    }

    fn run_blind(&mut self) -> Result<(), Error> {
        if !std::mem::replace(&mut self.has_run_blind, true) {
            let warning = "no events are arriving, so accesses are judged without them";
            (self.desk.tell)(News::Warning(warning.into()));
        }
        self.flush()
    }

    fn flush(&mut self) -> Result<(), Error> {
        Ok(self.annotator.flush(&mut |batch| self.desk.see(batch))?)
    }

    fn report(&mut self, capture: &Capture, status: Status) {
        let mut trust = self.annotator.trust();
        trust.finished = capture.manifest().finished;
        trust.lost_records = trust.lost_records.max(capture.lost_records());
        self.desk.report(Status { trust, live: true, ..status }, self.annotator.catalogue());
    }
}
