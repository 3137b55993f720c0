//! Applies the filters to events, which the annotator leaves to us.

use hmtt_annotate::{Catalogue, Placed, ThreadId, Trace};
use hmtt_protocol::event::{Body, Event, KernelEvent, ProgramEvent};
use rustc_hash::FxHashMap;

use super::Process;
use crate::Error;

pub(crate) struct Happening<'a> {
    pub event: &'a Event,
    pub placed: &'a Placed,
    pub catalogue: &'a Catalogue,
    /// Nanoseconds since the start of the trace.
    pub time: u64,
    pub process: Process,
    pub in_range: bool,
    /// Whether its thread is now in the region that the filter chooses, if it chooses one.
    pub in_region: bool,
    /// Whether it is in the time range, and passes the other filters too.
    pub selected: bool,
}

/// Lets an analysis that lacks its events say so without a pass over the bus trace.
pub(crate) fn has_event(trace: &Trace, wanted: fn(&KernelEvent) -> bool) -> Result<bool, Error> {
    for placed in trace.earlier_events().chain(trace.events()) {
        if matches!(&placed?.event.body, Body::Kernel(event) if wanted(event)) {
            return Ok(true);
        }
    }
    Ok(false)
}

pub(crate) struct EventFilter<'a> {
    trace: &'a Trace,
    /// For each thread that is in the chosen region, how many regions it must end to leave it.
    depths: FxHashMap<ThreadId, u32>,
}

impl<'a> EventFilter<'a> {
    pub fn new(trace: &'a Trace) -> Self {
        Self { trace, depths: FxHashMap::default() }
    }

    /// Must see every event, in order. Drops those about the tracer's own process.
    pub fn judge<'b>(&mut self, placed: &'b Placed) -> Option<Happening<'b>>
    where
        'a: 'b,
    {
        let (catalogue, filter, event) =
            (self.trace.catalogue(), self.trace.filter(), &placed.event);
        if placed.process.is_some_and(|process| catalogue.process(process).tracer) {
            return None;
        }
        let in_region = filter.region.as_ref().is_none_or(|region| self.is_inside(region, placed));
        let in_range = placed.cycle >= self.trace.span().start;
        Some(Happening {
            event,
            placed,
            catalogue,
            time: self.trace.nanos(placed.cycle),
            process: Process::of(placed.process),
            in_range,
            in_region,
            selected: in_range
                && in_region
                && (filter.pids.is_empty() || filter.pids.contains(&event.pid)),
        })
    }

    fn is_inside(&mut self, region: &str, placed: &Placed) -> bool {
        let Some(thread) = placed.thread else { return false };
        let depth = self.depths.entry(thread).or_default();
        match placed.event.body {
            Body::Program(ProgramEvent::RegionBegin { name })
                if *depth > 0 || self.trace.catalogue().name(name) == region =>
            {
                *depth += 1;
            }
            Body::Program(ProgramEvent::RegionEnd) => *depth = depth.saturating_sub(1),
            _ => {}
        }
        *depth > 0
    }
}
