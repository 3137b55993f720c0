//! The time that rates and background energy are taken over.

use std::ops::Range;
use std::sync::Arc;

use hmtt_annotate::{Error, Trace};
use hmtt_protocol::Cycles;

/// The time range, cut down to the filters' regions, less the card's pauses. All times are
/// nanoseconds since the start of the trace.
#[derive(Clone)]
pub struct CountedTime {
    /// In order, each with the length of those before it.
    ranges: Arc<[(Range<u64>, u64)]>,
    /// The time range, before regions and pauses.
    pub span: Range<u64>,
    pub paused: Arc<[Range<u64>]>,
}

impl CountedTime {
    pub fn of(trace: &Trace) -> Result<Self, Error> {
        let nanos = |range: &Range<Cycles>| trace.nanos(range.start)..trace.nanos(range.end);
        let timing = trace.timing()?;
        let ranges = timing.counted.iter().map(nanos).scan(0, |total, range| {
            let before = *total;
            *total += range.end - range.start;
            Some((range, before))
        });
        let paused = timing.paused.iter().map(nanos).collect();
        Ok(Self { ranges: ranges.collect(), span: nanos(&trace.span()), paused })
    }

    pub fn total(&self) -> u64 {
        self.before(u64::MAX)
    }

    pub fn total_paused(&self) -> u64 {
        self.paused.iter().map(|pause| pause.end - pause.start).sum()
    }

    /// How much of `range` counts.
    #[inline]
    pub fn within(&self, range: &Range<u64>) -> u64 {
        self.before(range.end).saturating_sub(self.before(range.start))
    }

    #[inline]
    fn before(&self, time: u64) -> u64 {
        let begun = &self.ranges[..self.ranges.partition_point(|(range, _)| range.start < time)];
        begun.last().map_or(0, |(range, before)| before + time.min(range.end) - range.start)
    }

    /// The counted ranges that end after `time`.
    #[inline]
    pub(crate) fn ranges_from(&self, time: u64) -> impl Iterator<Item = &Range<u64>> {
        let first = self.ranges.partition_point(|(range, _)| range.end <= time);
        self.ranges[first..].iter().map(|(range, _)| range)
    }

    #[inline]
    pub(crate) fn contains(&self, time: u64) -> bool {
        self.ranges_from(time).next().is_some_and(|range| range.start <= time)
    }

    /// From the first counted moment to the last; the time range if there is none.
    pub(crate) fn bounds(&self) -> Range<u64> {
        let ends = self.ranges.first().zip(self.ranges.last());
        ends.map_or(self.span.clone(), |(first, last)| first.0.start..last.0.end)
    }
}
