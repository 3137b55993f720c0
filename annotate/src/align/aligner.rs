//! Puts events on bus time.
//!
//! Paired markers are anchors. An event between two anchors is predicted from each, and may lie
//! anywhere between the two predictions; so drift, a jump of either clock and a lost marker all
//! widen its interval, and none needs a rule of its own.

use std::collections::VecDeque;

use hmtt_protocol::event::{Body, Event, KernelEvent};
use hmtt_protocol::{BusRecord, MarkerWindow, Op, Sighting};

use super::clock::{Anchor, ClockMap};
use super::pairing::{Decision, Pairing, Seen};
use super::place::{Alignment, Place};
use super::supply::{Supply, Want};
use crate::trust::Trust;

/// How far ahead a marker's event is looked for.
const MAX_WAITING_EVENTS: usize = 1 << 19;
/// The memory controller may move an access this far past a marker, in nanoseconds.
const REORDER_NS: u64 = 150;
/// An anchor's marker follows the reading of the clock by up to this, in nanoseconds.
const MARKER_DELAY_NS: u64 = 250;

/// What a run of records holds of the marker window.
#[derive(Default)]
pub(crate) struct Sightings {
    markers: Vec<Seen>,
    strays: u64,
}

impl Sightings {
    pub fn find(window: MarkerWindow, records: &[BusRecord], first: u64) -> Self {
        let mut found = Self::default();
        let all = (first..).zip(records);
        for (index, record) in all.filter(|(_, record)| window.contains(record.address())) {
            match window.sight(record.address()) {
                None => {}
                Some(Sighting::Marker { stream, slot }) if record.op() == Op::Read => {
                    found.markers.push(Seen { stream, slot, cycle: record.cycle.0, index });
                }
                Some(_) => found.strays += 1,
            }
        }
        found
    }
}

pub(crate) struct Aligner {
    alignment: Alignment,
    pub window: Option<MarkerWindow>,
    /// No read passes an event on its way to the bus, and markers take no time.
    pub keeps_order: bool,
    events: VecDeque<Event>,
    pairing: Pairing,
    clock: ClockMap,
    first_time: Option<u64>,
    previous: Place,
    /// Markers since the last anchor that found no event, and other lines read in the window.
    unexplained: u64,
    strays: u64,
    counts: Trust,
    /// The sum of the errors of events that only the clock places, in cycles, and their number.
    errors: (u128, u64),
    worst_error: u64,
}

impl Aligner {
    pub fn new(alignment: Alignment, ns_per_cycle: f64) -> Self {
        Self {
            alignment,
            window: None,
            keeps_order: false,
            events: VecDeque::new(),
            pairing: Pairing::default(),
            clock: ClockMap::new(1.0 / ns_per_cycle),
            first_time: None,
            previous: Place::default(),
            unexplained: 0,
            strays: 0,
            counts: Trust::default(),
            errors: (0, 0),
            worst_error: 0,
        }
    }

    pub fn push_event(&mut self, event: Event) {
        if self.alignment == Alignment::ByMarkers {
            if let Body::Kernel(KernelEvent::Session(session)) = &event.body {
                self.window = self.window.or(session.window);
            }
            self.pairing.note(event.time.0, event.mark);
        }
        self.events.push_back(event);
    }

    pub fn push_sightings(&mut self, sightings: Sightings) {
        self.strays += sightings.strays;
        sightings.markers.into_iter().for_each(|seen| self.pairing.see(seen));
    }

    /// Records went missing after those seen so far.
    pub fn lose_records(&mut self) {
        self.pairing.lose();
    }

    pub fn has_room(&self) -> bool {
        self.events.len() < MAX_WAITING_EVENTS
    }

    /// Every event that is still to be placed was noted after this cycle.
    pub fn reached(&self) -> u64 {
        match self.alignment {
            Alignment::ByMarkers => self.clock.last.map_or(0, |anchor| anchor.cycle),
            _ => self.previous.cycle,
        }
    }

    pub fn ns_per_cycle(&self) -> f64 {
        1.0 / self.clock.rate
    }

    /// The figures about markers and the clock.
    pub fn trust(&self) -> Trust {
        let nanoseconds = |cycles: f64| (cycles / self.clock.rate).round() as u64;
        Trust {
            stray_markers: self.counts.stray_markers + self.strays,
            clock_error_ns: nanoseconds(self.errors.0 as f64 / self.errors.1.max(1) as f64),
            worst_clock_error_ns: nanoseconds(self.worst_error as f64),
            ..self.counts.clone()
        }
    }

    /// Hands out, in order, the events that can be placed, and says what it needs to go on.
    pub fn advance(&mut self, supply: Supply, out: &mut impl FnMut(Event, Place)) -> Want {
        if self.alignment != Alignment::ByMarkers {
            while let Some(event) = self.events.pop_front() {
                let place = self.place_without_markers(&event);
                out(event, place);
            }
            return Want::Events;
        }
        loop {
            let decision = self.pairing.decide(&self.clock, supply, self.has_room());
            match decision {
                Decision::Wait(Want::Records) if !supply.more_records => {
                    self.place_front(self.events.len(), None, out);
                    return Want::Events;
                }
                Decision::Wait(want) => {
                    if want == Want::Events && !self.has_room() {
                        self.place_front(MAX_WAITING_EVENTS / 2, None, out);
                    }
                    return want;
                }
                // True markers that fit none of these events: the card started after them.
                Decision::Unresolved { fits: 0 }
                    if self.clock.last.is_none()
                        && !self.has_room()
                        && self.strays <= self.unexplained =>
                {
                    self.place_front(MAX_WAITING_EVENTS / 2, None, out);
                }
                // The hooks go on for a moment after the daemon has read their last record.
                Decision::Orphan(_) | Decision::Stray
                    if !supply.more_events && !self.has_later_events() =>
                {
                    self.pairing.settle(&decision);
                }
                _ => self.settle(&decision, out),
            }
        }
    }

    /// Than the last pair. The names at a capture's end have the time of its last event.
    fn has_later_events(&self) -> bool {
        let paired_until = self.clock.last.map(|anchor| anchor.time);
        self.events.back().is_some_and(|event| Some(event.time.0) > paired_until)
    }

    fn settle(&mut self, decision: &Decision, out: &mut impl FnMut(Event, Place)) {
        let Some((anchor, was_counted)) = self.pairing.settle(decision) else {
            self.counts.stray_markers += 1;
            self.unexplained += 1;
            return;
        };
        self.counts.markers += 1;
        self.counts.lost_markers -= u64::from(was_counted);
        let is_behind = |last: Anchor| anchor.time < last.time || anchor.cycle < last.cycle;
        if matches!(decision, Decision::Delayed(_)) || self.clock.last.is_some_and(is_behind) {
            return;
        }
        if let Decision::Jump(_, rate) = *decision {
            self.clock.rate = rate;
        }
        let count = self.events.iter().take_while(|event| event.time.0 <= anchor.time).count();
        self.place_front(count, Some(anchor), out);
        self.clock.advance(anchor);
        self.unexplained = 0;
    }

    fn place_front(
        &mut self,
        count: usize,
        next: Option<Anchor>,
        out: &mut impl FnMut(Event, Place),
    ) {
        for _ in 0..count {
            let Some(event) = self.events.pop_front() else { return };
            let place = self.place(&event, next);
            out(event, place);
        }
    }

    fn place(&mut self, event: &Event, next: Option<Anchor>) -> Place {
        let (clock, time) = (self.clock, event.time.0);
        let is_inside = clock.last.is_some() && next.is_some();
        let mut marker = None;
        if let Some(noted) = event.mark.and_then(|mark| self.pairing.retire(mark)) {
            marker = noted.marker;
            if marker.is_none() && is_inside && !noted.counted_as_lost {
                noted.counted_as_lost = true;
                self.counts.lost_markers += 1;
            }
        }
        let own = next.into_iter().chain(clock.last).find(|anchor| anchor.time == time);
        let (low, high) = own.map_or_else(|| self.bounds(time, next), |own| (own.cycle, own.cycle));
        let delay =
            if own.is_some() || self.keeps_order { 0 } else { clock.cycles(MARKER_DELAY_NS) };
        let reorder = if self.keeps_order { 0 } else { clock.cycles(REORDER_NS) };
        if own.is_none() && is_inside {
            let error = (high - low + delay) / 2 + reorder;
            self.errors = (self.errors.0 + u128::from(error), self.errors.1 + 1);
            self.worst_error = self.worst_error.max(error);
        }
        let before = clock.cycles(event.span.0).saturating_add(delay + reorder);
        let cycle = low.midpoint(high).max(self.previous.cycle);
        let is_placed = clock.last.or(next).is_some();
        let latest = if is_placed { high.saturating_add(reorder) } else { 0 };
        let latest = latest.max(cycle).max(self.previous.latest);
        self.previous = Place { cycle, earliest: low.saturating_sub(before), latest, marker };
        self.previous
    }

    /// The cycles between which the kernel's clock showed `time`.
    fn bounds(&self, time: u64, next: Option<Anchor>) -> (u64, u64) {
        let clock = &self.clock;
        let around = |anchor: Anchor| {
            let (cycle, drift) = (clock.predict(anchor, time), clock.drift(anchor, time));
            (cycle.saturating_sub(drift), cycle.saturating_add(drift))
        };
        match (clock.last, next) {
            (Some(last), Some(next)) if time >= last.time => {
                let clock = clock.between(last, next, MARKER_DELAY_NS);
                let [a, b] = [last, next]
                    .map(|anchor| clock.predict(anchor, time).clamp(last.cycle, next.cycle));
                (a.min(b), a.max(b))
            }
            // The card's clock may have stood still, or lost its ticks with the records.
            (Some(last), _) if self.unexplained > 0 || self.pairing.has_lost_since_anchor() => {
                let (low, high) = around(last);
                (low.min(last.cycle), high)
            }
            (Some(last), _) => around(last),
            (None, Some(next)) if self.unexplained > 0 => {
                (around(next).0.min(next.cycle), next.cycle)
            }
            (None, Some(next)) => (around(next).0, around(next).1.min(next.cycle)),
            (None, None) => (0, 0),
        }
    }

    fn place_without_markers(&mut self, event: &Event) -> Place {
        let (origin, marker) = match self.alignment {
            Alignment::ByIndices => {
                (0, event.mark.map(|mark| mark.sequence).max(self.previous.marker))
            }
            _ => (*self.first_time.get_or_insert(event.time.0), None),
        };
        // Times were rounded down from cycles.
        let exact = event.time.0.saturating_sub(origin) as f64 * self.clock.rate;
        let cycle = (exact as u64 + u64::from(exact - (exact as u64) as f64 > 1e-3))
            .max(self.previous.cycle);
        let earliest = cycle.saturating_sub((event.span.0 as f64 * self.clock.rate) as u64);
        self.previous = Place { cycle, earliest, latest: cycle, marker };
        self.previous
    }
}
