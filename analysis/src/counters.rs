//! Time and `perf_event_open` counters for each region, from the events alone.
//!
//! A region's figures include those of the regions nested in it, and a region that is entered
//! again from within itself counts once.

use std::collections::{BTreeMap, BTreeSet};

use hmtt_annotate::{Error, Filter, ThreadId, Trace};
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

type Open<'a> = Vec<(&'a str, Nanos)>;

impl Counters {
    /// A region filter keeps that region and those within it.
    pub fn of(trace: &Trace) -> Result<Self, Error> {
        let (names, Filter { pids, region, .. }) = (trace.catalogue(), trace.filter());
        let only = region.as_deref();
        let mut this = Self::default();
        let mut threads: FxHashMap<ThreadId, Open> = FxHashMap::default();
        for placed in trace.events() {
            let placed = placed?;
            let event = &placed.event;
            if !pids.is_empty() && !pids.contains(&event.pid) {
                continue;
            }
            match (&event.body, placed.thread) {
                (Body::Measurement(MeasurementEvent::CounterMissing { counter }), _) => {
                    this.missing.insert(names.name(*counter).into());
                }
                (Body::Program(ProgramEvent::Loss { .. }), _) => threads.retain(|thread, open| {
                    let affected = Some(names.thread(*thread).process) == placed.process;
                    this.incomplete += if affected { open.len() as u64 } else { 0 };
                    !affected
                }),
                (Body::Program(ProgramEvent::RegionBegin { name }), Some(thread)) => {
                    threads.entry(thread).or_default().push((names.name(*name), event.time));
                }
                (Body::Program(ProgramEvent::RegionEnd), Some(thread)) => {
                    let open = threads.entry(thread).or_default();
                    this.credit(open, only, |figures, began| {
                        figures.entries += 1;
                        figures.time_ns += event.time.0.saturating_sub(began.0);
                    });
                    this.incomplete += u64::from(open.pop().is_none());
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
                ) => this.credit(threads.entry(thread).or_default(), only, |figures, _| {
                    let count = figures.counters.entry(names.name(counter).into()).or_default();
                    count.add(value, enabled_ns, running_ns);
                }),
                _ => {}
            }
        }
        this.incomplete += threads.values().map(|open| open.len() as u64).sum::<u64>();
        Ok(this)
    }

    /// To the innermost open region. A region's counters come just before its end.
    fn credit(&mut self, open: &Open, only: Option<&str>, add: impl Fn(&mut Figures, Nanos)) {
        let outside = open.iter().take_while(|(name, _)| only.is_some_and(|only| only != *name));
        let open = &open[outside.count()..];
        let Some((&(name, began), outer)) = open.split_last() else { return };
        if outer.is_empty() {
            add(&mut self.total, began);
        }
        if outer.iter().all(|(enclosing, _)| *enclosing != name) {
            add(self.regions.entry(name.into()).or_default(), began);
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
