//! Curves of bandwidth, for the bus and for each process.

use std::collections::BTreeMap;
use std::io;
use std::mem;
use std::ops::Range;
use std::time::Duration;

use hmtt_annotate::{Batch, Class, OwnerId, ProcessId, Trace};
use hmtt_protocol::{Cycles, LINE_SIZE, Op};

use super::schema::TrackEvent;
use super::tracks::{Track, Tracks};

/// Without `--interval`, a curve has up to ten times this many points.
const FEWEST_POINTS: u64 = 1000;
const SHORTEST_DEFAULT_NS: u64 = 1000;

/// The times that points are averaged over, in nanoseconds.
pub struct Intervals<'a> {
    trace: &'a Trace,
    span: Range<u64>,
    length: u64,
    /// They also end where the card's pauses begin and end, so that no rate counts paused time.
    cuts: Vec<u64>,
}

impl<'a> Intervals<'a> {
    pub fn new(trace: &'a Trace, length: Option<Duration>, pauses: &[Range<Cycles>]) -> Self {
        let span = trace.nanos(trace.span().start)..trace.nanos(trace.span().end);
        let fitting = ((span.end - span.start) / FEWEST_POINTS).max(SHORTEST_DEFAULT_NS);
        let length = length.map_or(10u64.pow(fitting.ilog10()), |given| given.as_nanos() as u64);
        // The last access before a pause may have the time of its start.
        let ends = |pause: &Range<Cycles>| [Cycles(pause.start.0 + 1), pause.end];
        let cuts = pauses.iter().flat_map(ends).map(|cycle| trace.nanos(cycle)).collect();
        Self { trace, span, length: length.max(1), cuts }
    }

    pub fn count(&self) -> u64 {
        (self.span.end - self.span.start) / self.length
    }

    fn around(&self, now: u64) -> Range<u64> {
        let (earlier, later) = self.cuts.split_at(self.cuts.partition_point(|&cut| cut <= now));
        let start = now - now % self.length;
        let end = start.saturating_add(self.length).min(*later.first().unwrap_or(&self.span.end));
        start.max(*earlier.last().unwrap_or(&self.span.start))..end.max(now + 1)
    }
}

/// Some of an interval's reads and writes.
pub struct Point {
    interval: Range<u64>,
    process: Option<ProcessId>,
    counts: [u64; 2],
}

/// Counts the accesses of one part of the trace.
pub struct Counter<'a> {
    intervals: &'a Intervals<'a>,
    /// In order. An interval may have several for one process.
    pub points: Vec<Point>,
    open: Range<u64>,
    /// The open interval's, by owner; and the owners that have any, with their process.
    counts: Vec<[u64; 2]>,
    owners: Vec<(OwnerId, Option<ProcessId>)>,
}

impl<'a> Counter<'a> {
    pub fn new(intervals: &'a Intervals) -> Self {
        Self { intervals, points: Vec::new(), open: 0..0, counts: Vec::new(), owners: Vec::new() }
    }

    pub fn add(&mut self, batch: &Batch) {
        let trace = self.intervals.trace;
        let Some(last) = batch.records.last() else { return };
        let reaches_next = trace.nanos(last.cycle) >= self.open.end;
        let all = batch.records.iter().zip(batch.owners).zip(batch.selected);
        for ((record, &id), _) in all.filter(|(_, selected)| **selected) {
            if reaches_next && trace.nanos(record.cycle) >= self.open.end {
                self.close();
                self.open = self.intervals.around(trace.nanos(record.cycle));
            }
            if self.counts.get(id.index()).is_none_or(|counts| *counts == [0; 2]) {
                let owner = batch.owner(id);
                self.counts.resize(self.counts.len().max(id.index() + 1), [0; 2]);
                self.owners.push((id, owner.process.filter(|_| owner.class == Class::Attributed)));
            }
            self.counts[id.index()][record.op() as usize] += 1;
        }
    }

    fn close(&mut self) {
        self.owners.sort_unstable_by_key(|&(_, process)| process);
        for owners in self.owners.chunk_by(|a, b| a.1 == b.1) {
            let mut counts = [0; 2];
            owners
                .iter()
                .for_each(|(id, _)| add(&mut counts, mem::take(&mut self.counts[id.index()])));
            self.points.push(Point { interval: self.open.clone(), process: owners[0].1, counts });
        }
        self.owners.clear();
    }

    pub fn finish(mut self) -> Vec<Point> {
        self.close();
        self.points
    }
}

fn add(sum: &mut [u64; 2], [reads, writes]: [u64; 2]) {
    *sum = [sum[0] + reads, sum[1] + writes];
}

#[derive(Default)]
pub struct Curves {
    /// The time that `counts` covers.
    open: Range<u64>,
    /// Reads and writes. A curve stays here until it has been written as back at zero.
    counts: BTreeMap<Option<ProcessId>, [u64; 2]>,
}

impl Curves {
    pub fn add(
        &mut self,
        points: impl IntoIterator<Item = Point>,
        tracks: &mut Tracks,
    ) -> io::Result<()> {
        for Point { interval, process, counts } in points {
            if interval != self.open {
                self.close(interval.start, tracks)?;
                self.open = interval;
            }
            for curve in [None].into_iter().chain(process.map(Some)) {
                add(self.counts.entry(curve).or_default(), counts);
            }
        }
        Ok(())
    }

    pub fn finish(mut self, tracks: &mut Tracks) -> io::Result<()> {
        self.close(u64::MAX, tracks)
    }

    /// A counter holds its value until the next one, so a silence before `next` needs zeros.
    fn close(&mut self, next: u64, tracks: &mut Tracks) -> io::Result<()> {
        self.write(self.open.start, tracks)?;
        if next > self.open.end { self.write(self.open.end, tracks) } else { Ok(()) }
    }

    fn write(&mut self, nanos: u64, tracks: &mut Tracks) -> io::Result<()> {
        let microseconds = (self.open.end - self.open.start) as f64 / 1e3;
        for (curve, counts) in &self.counts {
            for (op, count) in [Op::Read, Op::Write].into_iter().zip(counts) {
                let point = TrackEvent::counter((count * LINE_SIZE) as f64 / microseconds);
                tracks.write(Track::Bandwidth(*curve, op), nanos, point)?;
            }
        }
        self.counts.retain(|_, counts| mem::take(counts) != [0, 0]);
        Ok(())
    }
}
