//! Curves of bandwidth, for the bus and for each process.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::time::Duration;

use hmtt_annotate::{Access, Class, ProcessId, Trace};
use hmtt_protocol::{LINE_SIZE, Op};

use super::schema::TrackEvent;
use super::tracks::{Track, Tracks};

/// Without `--interval`, a curve has up to ten times this many points.
const FEWEST_POINTS: u64 = 1000;
const SHORTEST_DEFAULT_NS: u64 = 1000;

pub struct Bandwidth<'a> {
    trace: &'a Trace,
    span: Range<u64>,
    interval_ns: u64,
    /// The time that `counts` covers.
    open: Range<u64>,
    /// Reads and writes. A curve stays here until it has been written as back at zero.
    counts: BTreeMap<Option<ProcessId>, [u64; 2]>,
}

impl<'a> Bandwidth<'a> {
    pub fn new(trace: &'a Trace, span: Range<u64>, interval: Option<Duration>) -> Self {
        let fitting =
            (span.end.saturating_sub(span.start) / FEWEST_POINTS).max(SHORTEST_DEFAULT_NS);
        let interval_ns =
            interval.map_or(10u64.pow(fitting.ilog10()), |given| given.as_nanos() as u64);
        Self { trace, span, interval_ns: interval_ns.max(1), open: 0..0, counts: BTreeMap::new() }
    }

    pub fn count(&mut self, access: &Access, tracks: &mut Tracks) -> io::Result<()> {
        let owner = access.process.filter(|_| access.class == Class::Attributed);
        let now = self.trace.nanos(access.cycle());
        if now >= self.open.end {
            let start = (now - now % self.interval_ns).max(self.span.start);
            self.close(start, tracks)?;
            let end = (now - now % self.interval_ns).saturating_add(self.interval_ns);
            self.open = start..end.min(self.span.end).max(now + 1);
        }
        for curve in [None].into_iter().chain(owner.map(Some)) {
            self.counts.entry(curve).or_default()[access.op() as usize] += 1;
        }
        Ok(())
    }

    pub fn finish(mut self, tracks: &mut Tracks) -> io::Result<()> {
        self.close(u64::MAX, tracks)
    }

    /// A counter holds its value until the next one, so a silence before `next` needs zeros.
    fn close(&mut self, next: u64, tracks: &mut Tracks) -> io::Result<()> {
        self.points(self.open.start, tracks)?;
        if next > self.open.end { self.points(self.open.end, tracks) } else { Ok(()) }
    }

    fn points(&mut self, nanos: u64, tracks: &mut Tracks) -> io::Result<()> {
        let microseconds = (self.open.end - self.open.start) as f64 / 1e3;
        for (curve, counts) in &self.counts {
            for (op, count) in [Op::Read, Op::Write].into_iter().zip(counts) {
                let point = TrackEvent::counter((count * LINE_SIZE) as f64 / microseconds);
                tracks.write(Track::Bandwidth(*curve, op), nanos, point)?;
            }
        }
        self.counts.retain(|_, counts| std::mem::take(counts) != [0, 0]);
        Ok(())
    }
}
