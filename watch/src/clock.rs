//! The trace's time, and the part of it that rates are taken over.

use std::ops::Range;
use std::time::Duration;

use hmtt_protocol::Cycles;
use rangemap::RangeSet;

/// Turns bus time into the trace's.
#[derive(Clone, Copy)]
pub(crate) struct Clock {
    pub ns_per_cycle: f64,
}

impl Clock {
    pub fn nanos(self, cycle: Cycles) -> u64 {
        (cycle.0 as f64 * self.ns_per_cycle) as u64
    }

    pub fn time(self, cycle: Cycles) -> Duration {
        Duration::from_nanos(self.nanos(cycle))
    }

    /// The first that does not come before `time`.
    pub fn cycle(self, time: Duration) -> Cycles {
        Cycles((time.as_nanos() as f64 / self.ns_per_cycle).ceil() as u64)
    }
}

/// Adds up spans of bus time, less the card's pauses.
#[derive(Default)]
pub(crate) struct Stopwatch {
    /// Since the last reading, in order.
    spans: Vec<Range<Cycles>>,
}

impl Stopwatch {
    pub fn add(&mut self, span: Range<Cycles>) {
        match self.spans.last_mut() {
            _ if span.is_empty() => {}
            Some(last) if last.end == span.start => last.end = span.end,
            _ => self.spans.push(span),
        }
    }

    /// The time since the last reading.
    pub fn read(&mut self, pauses: &[Range<Cycles>]) -> Cycles {
        let pauses: RangeSet<_> = pauses.iter().cloned().collect();
        let unpaused = self.spans.iter().flat_map(|span| pauses.gaps(span));
        let cycles = unpaused.map(|part| part.end.0 - part.start.0).sum();
        self.spans.clear();
        Cycles(cycles)
    }
}
