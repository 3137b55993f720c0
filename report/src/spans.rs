//! What the page takes from the events: when regions ran, and how often each site allocated.

use std::collections::BTreeMap;

use hmtt_annotate::{Batch, Error, Needs, SiteId, Trace};
use hmtt_protocol::event::{Body, NameId, ProgramEvent};
use rustc_hash::FxHashMap;

use crate::tally::BINS;

const DEEPEST: usize = 3;
const MOST_SPANS: usize = 1500;

#[derive(Default)]
pub struct Happenings {
    /// By depth and name: from when to when, in nanoseconds.
    pub spans: BTreeMap<(usize, NameId), Vec<(u64, u64)>>,
    pub allocations: FxHashMap<SiteId, u64>,
}

impl Happenings {
    pub fn read(trace: &Trace) -> Result<Self, Error> {
        let (start, end) = (trace.nanos(trace.span().start), trace.nanos(trace.span().end));
        let resolution = (end - start) / BINS;
        let mut found = Self::default();
        let mut open: FxHashMap<_, Vec<(NameId, u64)>> = FxHashMap::default();
        let (catalogue, filter) = (trace.catalogue(), trace.filter());
        // A region that began before the time range may still be open in it.
        trace.visit_events(Needs { earlier: true, ..Needs::default() }, |batch: &Batch| {
            let [placed] = batch.events else { return Ok::<_, Error>(()) };
            if placed.process.is_some_and(|id| !filter.selects_process(catalogue.process(id))) {
                return Ok(());
            }
            let in_range = placed.cycle >= trace.span().start;
            let Body::Program(event) = &placed.event.body else { return Ok(()) };
            let (thread, now) = ((placed.process, placed.event.tid), trace.nanos(placed.cycle));
            match *event {
                ProgramEvent::RegionBegin { name } => {
                    open.entry(thread).or_default().push((name, now.max(start)))
                }
                ProgramEvent::RegionEnd => {
                    let nest = open.entry(thread).or_default();
                    if let Some((name, from)) = nest.pop().filter(|_| in_range) {
                        found.add((nest.len(), name), (from, now), resolution);
                    }
                }
                ProgramEvent::Alloc { stack, .. } if batch.selects_event(placed) => {
                    if let Some(site) = catalogue.stack(stack).and_then(|stack| stack.site) {
                        *found.allocations.entry(site).or_default() += 1;
                    }
                }
                _ => {}
            }
            Ok(())
        })?;
        for (depth, (name, from)) in
            open.into_values().flat_map(|nest| nest.into_iter().enumerate())
        {
            found.add((depth, name), (from, end), resolution);
        }
        found.keep_longest();
        Ok(found)
    }

    /// Runs of a region that are closer than the page can show become one.
    fn add(&mut self, key: (usize, NameId), (from, to): (u64, u64), resolution: u64) {
        if key.0 < DEEPEST {
            let spans = self.spans.entry(key).or_default();
            match spans.last_mut() {
                Some(last) if from <= last.1 + resolution => {
                    *last = (last.0.min(from), last.1.max(to))
                }
                _ => spans.push((from, to)),
            }
        }
    }

    fn keep_longest(&mut self) {
        let all = std::mem::take(&mut self.spans).into_iter();
        let mut all: Vec<_> =
            all.flat_map(|(key, spans)| spans.into_iter().map(move |span| (key, span))).collect();
        all.sort_by_key(|(_, (from, to))| std::cmp::Reverse(to.saturating_sub(*from)));
        for (key, span) in all.into_iter().take(MOST_SPANS) {
            self.spans.entry(key).or_default().push(span);
        }
    }
}
