//! The calls that the probes may have missed since the last report.

use std::collections::BTreeMap;
use std::ops::Range;

use hmtt_protocol::Nanos;
use hmtt_protocol::event::{Body, Event, Lost, ProgramEvent};
use hmtt_ring_abi::Cover;

use crate::addresses;

/// By pid.
#[derive(Default)]
pub struct Gaps(BTreeMap<u32, Gap>);

struct Gap {
    since: Nanos,
    /// The probes were not in place, which no other event counts.
    is_unprobed: bool,
    /// Where their objects lay, if that is known.
    objects: Option<Cover>,
}

impl Gaps {
    /// For lost records.
    pub fn add(&mut self, pid: u32, since: Nanos, objects: impl Iterator<Item = Range<u64>>) {
        if let Some(cover) = &self.gap(pid, since).objects {
            objects.for_each(|object| cover.add(object));
        }
    }

    /// For lost records of which nothing is known.
    pub fn add_anywhere(&mut self, pid: u32, since: Nanos) {
        self.gap(pid, since).objects = None;
    }

    pub fn add_unprobed(&mut self, pid: u32, since: Nanos) {
        self.add_anywhere(pid, since);
        self.gap(pid, since).is_unprobed = true;
    }

    fn gap(&mut self, pid: u32, since: Nanos) -> &mut Gap {
        let new = || Gap { since, is_unprobed: false, objects: Some(Cover::default()) };
        let gap = self.0.entry(pid).or_insert_with(new);
        gap.since = gap.since.min(since);
        gap
    }

    pub fn report(&mut self, now: Nanos) -> impl Iterator<Item = Event> {
        std::mem::take(&mut self.0).into_iter().map(move |(pid, gap)| {
            // The probes see no regions or functions, so they can lose none.
            let ranges = match gap.objects.and_then(|cover| cover.read()) {
                Some(objects) => addresses::sorted(objects),
                None => vec![addresses::clipped(0, u64::MAX)],
            };
            let lost = Some(Box::new(Lost { ranges, regions: false, functions: false }));
            let body = Body::Program(ProgramEvent::Loss { count: gap.is_unprobed.into(), lost });
            let span = Nanos(now.0.saturating_sub(gap.since.0));
            Event { time: now, span, pid, tid: 0, mark: None, body }
        })
    }
}
