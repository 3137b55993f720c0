//! Passes each batch to the rules, the detectors and the tally, and tells the news.
//!
//! Finding the owners of accesses takes most of the time, and alerts need them for very few. So the
//! rules and detectors look at a batch's bare records first, and ask for it only if one stands out.

use std::ops::Range;
use std::time::{Duration, Instant};

use hmtt_annotate::{Batch, Catalogue, Filter, Needs, ObjectId};
use hmtt_protocol::Cycles;
use hmtt_protocol::event::{Body, ProgramEvent};

use crate::alert::Alert;
use crate::alerter::Alerter;
use crate::clock::{Clock, Stopwatch};
use crate::detectors::Detectors;
use crate::guard::Guard;
use crate::scope::Scope;
use crate::settings::Settings;
use crate::status::Status;
use crate::tally::Tally;

pub(crate) const NEEDS: Needs = Needs { previews: true, ..Needs::OBJECTS_AND_EVENTS };
const STATUS_EVERY: Duration = Duration::from_millis(500);

pub enum News {
    Alert(Box<Alert>),
    /// The last one has `ended` set.
    Status(Box<Status>),
    Warning(String),
}

pub(crate) struct Watcher<'a> {
    guard: Guard,
    detectors: Detectors,
    alerter: Alerter,
    tally: Option<Tally>,
    tell: &'a mut dyn FnMut(News),
    status_due: Instant,
    /// How much of the trace has been seen.
    now: Cycles,
    stopwatch: Stopwatch,
    counted: Cycles,
    /// Whether the last batch lay in the region of `--during`.
    was_during: bool,
    has_selected: bool,
    /// The tally and the annotator's filters count every access.
    needs_all: bool,
}

impl<'a> Watcher<'a> {
    pub fn new(settings: &Settings, clock: Clock, tell: &'a mut dyn FnMut(News)) -> Self {
        let Settings { rules, dram, tally, options, .. } = settings;
        Self {
            guard: Guard::new(rules.rules.clone()),
            detectors: Detectors::new(rules, dram, clock),
            alerter: Alerter::new(clock, Scope::new(&options.filter, clock), rules.repeat_after),
            tally: tally.then(Tally::new),
            tell,
            status_due: Instant::now() + STATUS_EVERY,
            now: Cycles(0),
            stopwatch: Stopwatch::default(),
            counted: Cycles(0),
            was_during: options.filter.during.is_none(),
            has_selected: false,
            needs_all: *tally || Scope::for_annotator(&options.filter) != Filter::default(),
        }
    }

    /// How much of the time range has been seen.
    pub fn watched(&self) -> Duration {
        let Range { start, end } = self.alerter.scope.cycles;
        self.alerter.clock.time(Cycles(self.now.min(end).0.saturating_sub(start.0)))
    }

    pub fn has_ended(&self) -> bool {
        self.now >= self.alerter.scope.cycles.end
    }

    /// Those that the catalogue must go on naming.
    pub fn objects(&self) -> impl Iterator<Item = ObjectId> {
        self.tally.iter().flat_map(Tally::objects)
    }

    pub fn see(&mut self, batch: &Batch) {
        for placed in batch.events {
            self.guard.event(placed, batch);
            self.move_on(placed.cycle, Some(&placed.event.body), batch);
        }
        if let Some(preview) = batch.preview
            && let Some(last) = preview.records.last()
        {
            self.move_on(last.cycle, None, batch);
            let has_findings = self.detectors.scan(preview.records, batch.view);
            if has_findings | self.guard.scan(preview.records) | self.needs_all {
                preview.request();
            }
        }
        if batch.records.is_empty() {
            return;
        }
        self.has_selected = self.has_selected || batch.selected.contains(&true);
        self.detectors.accuse(batch, &mut self.alerter);
        self.guard.judge(batch, &mut self.alerter);
        if let Some(tally) = &mut self.tally {
            tally.add(batch, &self.alerter.scope);
        }
        if !self.alerter.pending.is_empty() {
            self.alerter.pending.sort_by_key(|alert| alert.time_ns);
            let alerts = self.alerter.pending.drain(..);
            alerts.for_each(|alert| (self.tell)(News::Alert(Box::new(alert))));
        }
    }

    /// The time before a batch lay in the same regions as the batch, unless that begins or ends one.
    fn move_on(&mut self, to: Cycles, event: Option<&Body>, batch: &Batch) {
        let scope = &self.alerter.scope;
        let is_during = scope.is_during(batch);
        let counts = match event {
            Some(Body::Program(ProgramEvent::RegionBegin { .. })) => self.was_during,
            Some(Body::Program(ProgramEvent::RegionEnd)) => self.was_during || is_during,
            _ => is_during,
        };
        if counts {
            self.stopwatch.add(self.now.max(scope.cycles.start)..to.min(scope.cycles.end));
        }
        self.was_during = is_during;
        self.now = self.now.max(to);
    }

    pub fn warn(&mut self, warnings: impl IntoIterator<Item = String>) {
        warnings.into_iter().for_each(|warning| (self.tell)(News::Warning(warning)));
    }

    pub fn is_status_due(&self) -> bool {
        Instant::now() >= self.status_due
    }

    /// Adds what the watcher knows to `status`, tells it, and starts a new interval.
    pub fn report(&mut self, status: Status, pauses: &[Range<Cycles>], catalogue: &Catalogue) {
        let Alerter { clock, ref scope, raised, silenced, .. } = self.alerter;
        let interval = self.stopwatch.read(pauses);
        self.counted.0 += interval.0;
        let mut status = Box::new(Status {
            time_ns: clock.nanos(self.now),
            watched_ns: self.watched().as_nanos() as u64,
            counted_ns: clock.nanos(self.counted),
            interval_ns: clock.nanos(interval),
            alerts: raised,
            silenced,
            idle_rules: self.guard.idle_rules(),
            idle_filters: scope.idle_filters(self.now, self.has_selected || raised > 0, catalogue),
            ..status
        });
        if let Some(tally) = &mut self.tally {
            tally.report(&mut status, catalogue);
        }
        (self.tell)(News::Status(status));
        self.status_due = Instant::now() + STATUS_EVERY;
    }
}
