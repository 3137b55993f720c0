//! Time and `perf_event_open` counters for each region, from the events alone.
//!
//! A region's figures include those of the regions nested in it, and a region that is entered
//! again from within itself counts once.

use std::collections::{BTreeMap, BTreeSet};

use hmtt_annotate::{Batch, Error, Needs, Placed, ThreadId, Trace};
use hmtt_protocol::Nanos;
use hmtt_protocol::event::{Body, MeasurementEvent, ProgramEvent};
use rustc_hash::FxHashMap;
use serde::Serialize;

#[derive(Debug, Default, Serialize)]
pub struct Counters {
    pub regions: BTreeMap<String, Figures>,
    /// The outermost regions together.
    pub total: Figures,
    /// Asked for, but the machine would not count them.
    pub missing: BTreeSet<String>,
    /// Regions that are left out because an end, or an event within them, was not recorded.
    pub incomplete: u64,
}

#[derive(Debug, Default, Serialize)]
pub struct Figures {
    pub entries: u64,
    pub time_ns: u64,
    pub counters: BTreeMap<String, Count>,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Count {
    /// Scaled up to the whole time. `None` if the counter never had its turn.
    pub value: Option<f64>,
    /// Below 1 where the kernel multiplexed it.
    pub share_counted: f64,
    /// Fewer than the region's if some thread could not open the counter.
    pub entries: u64,
    pub raw: u64,
    pub enabled_ns: u64,
    pub running_ns: u64,
}

impl Count {
    /// Sums are scaled, not entries: a short entry may fall wholly outside the counter's turns.
    fn add(&mut self, raw: u64, enabled_ns: u64, running_ns: u64) {
        self.entries += 1;
        self.raw = self.raw.saturating_add(raw);
        self.enabled_ns = self.enabled_ns.saturating_add(enabled_ns);
        self.running_ns = self.running_ns.saturating_add(running_ns);
        self.share_counted = self.running_ns as f64 / self.enabled_ns.max(1) as f64;
        self.value = (self.share_counted > 0.0).then(|| self.raw as f64 / self.share_counted);
    }
}

/// A region that a thread is in.
struct Open<'a> {
    name: &'a str,
    began: Nanos,
    is_selected: bool,
}

type Threads<'a> = FxHashMap<ThreadId, Vec<Open<'a>>>;

impl Counters {
    /// Counts a region if its beginning passes the filters.
    pub fn of(trace: &Trace) -> Result<Self, Error> {
        let (mut this, mut threads) = (Self::default(), Threads::default());
        trace.visit_events(Needs::default(), |batch: &Batch| {
            for placed in batch.events {
                this.follow(placed, batch.selects_event(placed), trace, &mut threads);
            }
            Ok::<_, Error>(())
        })?;
        this.incomplete += threads.values().flatten().filter(|it| it.is_selected).count() as u64;
        Ok(this)
    }

    fn follow<'a>(
        &mut self,
        placed: &Placed,
        is_selected: bool,
        trace: &'a Trace,
        threads: &mut Threads<'a>,
    ) {
        let (names, event) = (trace.catalogue(), &placed.event);
        match (&event.body, placed.thread) {
            (Body::Measurement(MeasurementEvent::CounterMissing { counter }), _) => {
                let passes = |id| trace.filter().selects_process(names.process(id));
                if placed.process.is_none_or(passes) {
                    self.missing.insert(names.name(*counter).into());
                }
            }
            (Body::Program(ProgramEvent::Loss { .. }), _) => {
                let is_affected = |thread| Some(names.thread(thread).process) == placed.process;
                let open = threads.extract_if(|&thread, _| is_affected(thread)).flat_map(|it| it.1);
                self.incomplete += open.filter(|open| open.is_selected).count() as u64;
            }
            (Body::Program(ProgramEvent::RegionBegin { name }), Some(thread)) => {
                let open = Open { name: names.name(*name), began: event.time, is_selected };
                threads.entry(thread).or_default().push(open);
            }
            (Body::Program(ProgramEvent::RegionEnd), Some(thread)) => {
                let open = threads.entry(thread).or_default();
                self.credit(open, |figures, began| {
                    figures.entries += 1;
                    figures.time_ns += event.time.0.saturating_sub(began.0);
                });
                self.incomplete += u64::from(open.pop().is_none() && is_selected);
            }
            (
                &Body::Measurement(MeasurementEvent::Counter {
                    counter,
                    value,
                    enabled_ns,
                    running_ns,
                    ..
                }),
                Some(thread),
            ) => self.credit(threads.entry(thread).or_default(), |figures, _| {
                let count = figures.counters.entry(names.name(counter).into()).or_default();
                count.add(value, enabled_ns, running_ns);
            }),
            _ => {}
        }
    }

    /// To the innermost open region. A region's counters come just before its end.
    fn credit(&mut self, open: &[Open], add: impl Fn(&mut Figures, Nanos)) {
        let Some((inner, outer)) = open.split_last().filter(|it| it.0.is_selected) else { return };
        let mut outer = outer.iter().filter(|open| open.is_selected).peekable();
        if outer.peek().is_none() {
            add(&mut self.total, inner.began);
        }
        if outer.all(|enclosing| enclosing.name != inner.name) {
            add(self.regions.entry(inner.name.into()).or_default(), inner.began);
        }
    }

    /// The counters that some region has.
    pub fn names(&self) -> BTreeSet<&str> {
        self.regions
            .values()
            .flat_map(|figures| figures.counters.keys())
            .map(String::as_str)
            .collect()
    }
}
