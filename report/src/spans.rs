//! When regions ran.

use std::collections::BTreeMap;

use hmtt_analysis::survey::BINS;
use hmtt_annotate::{Batch, Catalogue, Error, Needs, Trace};
use hmtt_protocol::event::{Body, NameId, ProgramEvent};
use rustc_hash::FxHashMap;
use serde_json::{Value, json};

const DEEPEST: usize = 3;
const MOST_SPANS: usize = 1500;

#[derive(Default)]
pub struct Spans {
    /// By depth and name: from when to when, in nanoseconds.
    spans: BTreeMap<(usize, NameId), Vec<(u64, u64)>>,
}

impl Spans {
    pub fn read(trace: &Trace) -> Result<Self, Error> {
        let (start, end) = (trace.nanos(trace.span().start), trace.nanos(trace.span().end));
        let resolution = (end - start) / u64::from(BINS);
        let mut found = Self::default();
        let mut open: FxHashMap<_, Vec<(NameId, u64)>> = FxHashMap::default();
        let (catalogue, filter) = (trace.catalogue(), trace.filter());
        if catalogue.regions().is_empty() {
            return Ok(found);
        }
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

    pub fn to_json(&self, catalogue: &Catalogue, clip: &dyn Fn(&str) -> String) -> Value {
        let spans = self.spans.iter().flat_map(|((depth, region), spans)| {
            let name = clip(catalogue.name(*region));
            spans.iter().map(move |(from, to)| json!({"name": name, "depth": depth, "from_ns": from, "to_ns": to}))
        });
        spans.collect()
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
