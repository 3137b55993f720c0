//! Annotation of a capture that is still being written.
//!
//! It reads only the stream that the aligner asks for. What it cannot use yet stays in the capture,
//! so its memory is bounded however far one stream runs ahead of the other.

use std::collections::VecDeque;
use std::io;
use std::mem;
use std::ops::Range;
use std::time::{Duration, Instant};

use hmtt_capture::{Capture, Detail, Details};
use hmtt_protocol::{BusRecord, Cycles};

use crate::align::{Alignment, Supply, Want};
use crate::attribute::{Annotator, Batch, DetailSlice, Filter, Needs, Stretch, Timeline};
use crate::compile::{Change, Intake, ObjectChange, Placed};
use crate::error::Error;
use crate::names::{Catalogue, ObjectId, ObjectTable};
use crate::replay::{Objects, State};
use crate::trust::Trust;

/// How long to work through a backlog before looking at the capture again.
const ROUND: Duration = Duration::from_millis(50);
/// Records that wait for events in memory.
const MOST_HELD: usize = 1 << 22;
/// After this long without an event, accesses are handed out without those that may still come.
const PATIENCE: Duration = Duration::from_secs(5);

/// What one call of [`Live::advance`] has done.
#[derive(Clone, Debug, Default)]
pub struct Round {
    /// If not, there is nothing to do until the writer has added more.
    pub has_read: bool,
    /// The writer has gone, and everything has been handed out.
    pub has_ended: bool,
    /// Records that wait in the capture.
    pub unread: u64,
    pub warnings: Vec<String>,
}

/// A bus block, of which the first `done` records have been handed out.
struct Held {
    records: Vec<BusRecord>,
    details: Details,
    first: u64,
    done: usize,
}

/// Follows the same rules as a [`Trace`](crate::Trace), but cannot go back: a change that reaches
/// further into the past than the look-ahead takes effect late.
pub struct Live {
    capture: Capture,
    intake: Intake,
    annotator: Annotator,
    needs: Needs,
    /// In cycles, as are the two ends of the time range.
    look_ahead: u64,
    range_ends: [u64; 2],
    held: VecDeque<Held>,
    events: VecDeque<Placed>,
    last_event: Instant,
    has_warned_of_silence: bool,
    reported_damage: usize,
}

impl Live {
    /// Accesses are held until a marker `look_ahead` later has been paired with its event.
    pub fn new(
        capture: Capture,
        needs: Needs,
        filter: &Filter,
        look_ahead: Duration,
    ) -> Result<Self, Error> {
        let (alignment, ns_per_cycle) =
            (Alignment::expected_of(&capture), capture.manifest().cycle_ns);
        let cycles = |time: Duration| (time.as_nanos() as f64 / ns_per_cycle).ceil() as u64;
        let range = filter.from.map_or(0, cycles)..filter.to.map_or(u64::MAX, cycles);
        let state = State::new(alignment, ns_per_cycle, needs.objects || filter.has_objects());
        let range_ends = [range.start, range.end];
        let mut annotator = Annotator::new(state, alignment, filter, range)?;
        annotator.shows_previews = needs.previews;
        annotator.are_sampled = capture.manifest().knows(Detail::SampledAddress);
        Ok(Self {
            intake: Intake::new(&capture, alignment, Catalogue::new(ObjectTable::in_memory())),
            range_ends,
            annotator,
            capture,
            needs: Needs { objects: needs.objects || filter.has_objects(), ..needs },
            look_ahead: cycles(look_ahead),
            held: VecDeque::new(),
            events: VecDeque::new(),
            last_event: Instant::now(),
            has_warned_of_silence: false,
            reported_damage: 0,
        })
    }

    /// Takes in what the writer has added, and hands out all that is settled, for up to 50 ms.
    pub fn advance(&mut self, visit: &mut dyn FnMut(&Batch)) -> Result<Round, Error> {
        self.capture.refresh()?;
        let (began, mut round) = (Instant::now(), Round::default());
        while began.elapsed() < ROUND && self.step(visit, &mut round)? {
            round.has_read = true;
        }
        let unread = self.intake.streams.unread_bus(&self.capture);
        round.unread = unread.iter().map(|block| u64::from(block.count)).sum();
        round.warnings.append(&mut self.intake.streams.losses.damage);
        let shown = self.capture.damage().skip(self.reported_damage).map(ToString::to_string);
        round.warnings.extend(shown);
        self.reported_damage = self.capture.damage().count();
        Ok(round)
    }

    /// Hands out what can be, and reads one more block. Says whether there is more to do at once.
    fn step(&mut self, visit: &mut dyn FnMut(&Batch), round: &mut Round) -> io::Result<bool> {
        let (is_growing, streams) = (self.capture.is_being_written(), &self.intake.streams);
        let has_events = streams.has_unread_events(&self.capture);
        let has_bus = !streams.unread_bus(&self.capture).is_empty();
        let (more_events, more_records) = (is_growing || has_events, is_growing || has_bus);
        let want = self.compile(Supply { more_events, more_records, is_live: is_growing })?;
        if let Some(last) = self.intake.aligner.reached().checked_sub(self.look_ahead) {
            self.hand_out(last, visit)?;
        }

        let held: usize = self.held.iter().map(|block| block.records.len() - block.done).sum();
        let can_hold = has_bus && held < MOST_HELD;
        let can_take_events = has_events && self.intake.aligner.has_room();
        let knows_window = self.intake.aligner.window.is_some();
        let is_silent = !has_events && (!is_growing || self.last_event.elapsed() > PATIENCE);
        match want {
            Want::Records if knows_window && can_hold => self.read_bus(),
            // More is still to come, and the events can wait for it where they are.
            Want::Records if knows_window && !has_bus && is_growing => return Ok(false),
            Want::Events if has_events => self.read_events(),
            Want::Records if can_take_events => self.read_events(),
            _ if is_silent && can_hold => self.read_bus(),
            _ if is_silent || has_events && (has_bus || !is_growing) => {
                if is_growing && held == 0 {
                    return Ok(false);
                }
                if is_growing && !mem::replace(&mut self.has_warned_of_silence, true) {
                    let warning = "no events are arriving, so accesses are judged without them";
                    round.warnings.extend(is_silent.then(|| warning.into()));
                }
                self.flush(visit)?;
                round.has_ended = !(more_events || more_records);
                return Ok(!round.has_ended);
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn read_events(&mut self) {
        self.intake.read_events(&self.capture, 1);
        self.annotator.set_window(self.intake.aligner.window);
        self.last_event = Instant::now();
    }

    fn read_bus(&mut self) {
        for (number, records) in self.intake.read_bus(&self.capture, 1, mem::take) {
            let first = self.capture.bus_blocks()[number].first;
            let has_several_cpus = self.catalogue().session().is_none_or(|it| it.cpus != 1);
            let (wanted, mut details) =
                (self.needs.wanted(self.capture.manifest(), has_several_cpus), Details::default());
            let damage = self.capture.reader().details(number, &wanted, &mut details).err();
            self.intake.streams.losses.damage.extend(damage.map(|damage| damage.to_string()));
            self.held.push_back(Held { records, details, first, done: 0 });
        }
    }

    fn compile(&mut self, supply: Supply) -> io::Result<Want> {
        self.intake.advance(supply, |_, compiled| {
            if self.needs.events {
                self.events.push_back(compiled.placement.of(compiled.event));
            }
            Ok(())
        })
    }

    /// Hands out everything, as if no event were on its way. What follows the last one is unknown.
    fn flush(&mut self, visit: &mut dyn FnMut(&Batch)) -> io::Result<()> {
        self.compile(Supply { more_events: false, more_records: false, is_live: true })?;
        self.intake.interrupt();
        self.hand_out(u64::MAX, visit)
    }

    /// Hands out what lies up to the cycle `last`.
    fn hand_out(&mut self, last: u64, visit: &mut dyn FnMut(&Batch)) -> io::Result<()> {
        let changes = self.intake.compiler.take(last);
        let due = self.events.partition_point(|placed| placed.cycle.0 <= last);
        let (events, catalogue) = (self.events.drain(..due), self.intake.compiler.catalogue());
        let mut timeline = Timeline { changes: &changes[..], events: events.peekable(), catalogue };
        let mut visit = |batch: &Batch| {
            visit(batch);
            io::Result::Ok(())
        };
        while let Some(block) = self.held.front_mut() {
            let records = &block.records[block.done..];
            let Some(next) = records.first() else {
                self.held.pop_front();
                continue;
            };
            let end = self.range_ends.into_iter().find(|&end| end > next.cycle.0);
            let is_due = |record: &BusRecord| {
                record.cycle.0 <= last && end.is_none_or(|end| record.cycle.0 < end)
            };
            if !is_due(next) {
                break;
            }
            let records = &records[..1 + records[1..].partition_point(is_due)];
            let details = DetailSlice::new(&block.details).skip(block.done);
            let stretch = Stretch { records, first: block.first + block.done as u64, details };
            self.annotator.annotate(stretch, &mut timeline, &mut visit)?;
            block.done += records.len();
        }
        self.annotator.hand_out_events(|_| true, &mut timeline, &mut visit)?;
        self.annotator.catch_up(last, &mut timeline.changes);
        Ok(())
    }

    /// Lets the catalogue drop the objects that have ended for good, other than `still_needed`. Call
    /// it between rounds, or it grows with each allocation. Most calls do nothing.
    pub fn forget_objects<I: Iterator<Item = ObjectId>>(
        &mut self,
        still_needed: impl FnOnce() -> I,
    ) {
        let compiler = &mut self.intake.compiler;
        if !compiler.catalogue().objects.is_due_for_thinning() {
            return;
        }
        let mut table = mem::take(&mut compiler.catalogue_mut().objects);
        let pending = compiler.pending().iter().filter_map(|timed| match timed.change {
            Change::Object { change: ObjectChange::Begin { identity, .. }, .. } => {
                Some(identity.object)
            }
            _ => None,
        });
        let replayed = self.annotator.state.objects.iter().flat_map(Objects::ids);
        let of_events = self.events.iter().filter_map(|placed| placed.object);
        let own = compiler.live_objects().chain(pending).chain(replayed).chain(of_events);
        table.keep_only(own.chain(still_needed()));
        compiler.catalogue_mut().objects = table;
    }

    pub fn capture(&self) -> &Capture {
        &self.capture
    }

    pub fn catalogue(&self) -> &Catalogue {
        self.intake.compiler.catalogue()
    }

    /// When the card was paused, as far as the events have been read.
    pub fn pauses(&self) -> Vec<Range<Cycles>> {
        self.intake.pauses(&self.capture)
    }

    pub fn trust(&self) -> Trust {
        let mut trust = self.intake.trust(&self.capture);
        trust.add(&self.annotator.trust());
        trust
    }
}
