//! The time over which the selected accesses were made, for rates.

use std::ops::Range;

use hmtt_protocol::Cycles;
use rangemap::RangeSet;

use super::trace::Trace;
use crate::compile::{Change, Changes};
use crate::error::Error;
use crate::replay::{State, View};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Timing {
    /// The time range, cut down to the regions of the filters, less the card's pauses. In order.
    pub counted: Vec<Range<Cycles>>,
    pub counted_ns: u64,
    /// What the pauses have taken out.
    pub paused: Vec<Range<Cycles>>,
    pub paused_ns: u64,
}

impl Trace {
    pub fn timing(&self) -> Result<Timing, Error> {
        let mut counted = RangeSet::new();
        counted.extend(Some(self.span()).filter(|span| !span.is_empty()));
        if self.filter.regions().next().is_some() {
            counted = counted.intersection(&self.in_regions()?).collect();
        }
        let pauses: RangeSet<Cycles> = self.index.summary.pauses.iter().cloned().collect();
        let paused: Vec<_> = counted.intersection(&pauses).collect();
        paused.iter().for_each(|pause| counted.remove(pause.clone()));
        let counted: Vec<_> = counted.into_iter().collect();
        let nanoseconds = |all: &[Range<Cycles>]| {
            all.iter().map(|range| self.nanos(range.end) - self.nanos(range.start)).sum()
        };
        let (counted_ns, paused_ns) = (nanoseconds(&counted), nanoseconds(&paused));
        Ok(Timing { counted, counted_ns, paused, paused_ns })
    }

    /// When each region of the filters has a thread in it.
    fn in_regions(&self) -> Result<RangeSet<Cycles>, Error> {
        let mut state = State::new(self.alignment, self.ns_per_cycle(), false);
        let mut feed = self.index.changes_from(0, false);
        let (mut open, mut since) = (RangeSet::new(), None);
        while let Some(&timed) = feed.peek() {
            feed.skip();
            use Change::{ProcessEnd, Scope, ThreadEnd};
            if !matches!(timed.change, Scope { .. } | ThreadEnd { .. } | ProcessEnd(_)) {
                continue;
            }
            state.apply_to_activity(timed.change, &mut |_| {});
            let has_thread = |region| View(&state).has_thread_in(region, self.catalogue());
            if self.filter.regions().all(has_thread) {
                since.get_or_insert(Cycles(timed.at));
            } else if let Some(start) = since.take() {
                open.insert(start..Cycles(timed.at));
            }
        }
        self.index.check(&feed)?;
        open.extend(since.map(|start| start..Cycles(u64::MAX)));
        Ok(open)
    }
}
