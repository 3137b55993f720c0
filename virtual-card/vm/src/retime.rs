//! Puts events on modelled time.
//!
//! The guest's clock counts instructions, where a real one would run on through stalls, and the
//! tracer takes its time too. The plugin says
//! what the modelled time was at each reading of the time-stamp counter, and the guest says how that
//! counter relates to the kernel's clock. With both, each event gets the time that a real clock would
//! have shown, before it is stored.

use std::collections::VecDeque;
use std::sync::mpsc::Receiver;

use hmtt_protocol::event::{Body, CardRequest, Event, KernelEvent, MeasurementEvent, ProgramEvent};
use hmtt_protocol::{Nanos, PhysAddr};

use crate::course::Course;
use crate::job::messages::ClockPair;

/// An event's time stands for a reading of the counter if it lies this close to one.
const SNAP: u64 = 64;
/// Beyond so many points, those of the past are thinned out. Only long waits look that far back.
const MOST_POINTS: usize = 1 << 18;

/// What the plugin says besides records.
pub(crate) enum Report {
    Reading {
        counter: u64,
        time: u64,
    },
    /// The TLB misses of the time up to `end` whose walks stayed in the caches.
    CachedWalks {
        end: u64,
        length: u64,
        lines: Vec<(PhysAddr, u64)>,
    },
    Notice(String),
    /// Whether accesses are recorded from that modelled time on.
    Recording {
        is_on: bool,
        time: u64,
    },
    ColdReads(u64),
}

/// A rising line through some points, which goes on at a slope of 1.
#[derive(Default)]
struct Curve(Vec<(u64, u64)>);

impl Curve {
    fn push(&mut self, x: u64, y: u64) {
        if self.0.last().is_none_or(|last| x > last.0 && y >= last.1) {
            self.0.push((x, y));
        }
    }

    fn around(&self, x: u64) -> [Option<(u64, u64)>; 2] {
        let next = self.0.partition_point(|point| point.0 <= x);
        [next.checked_sub(1).map(|before| self.0[before]), self.0.get(next).copied()]
    }

    fn at(&self, x: u64) -> u64 {
        match self.around(x) {
            [Some((x0, y0)), Some((x1, y1))] => {
                y0 + (u128::from(x - x0) * u128::from(y1 - y0) / u128::from(x1 - x0)) as u64
            }
            [Some((x0, y0)), None] => y0.saturating_add(x - x0),
            [None, Some((x1, y1))] => y1.saturating_sub(x1 - x),
            [None, None] => x,
        }
    }

    fn snap(&self, x: u64) -> u64 {
        let near = self.around(x).into_iter().flatten().map(|point| point.0);
        near.min_by_key(|near| near.abs_diff(x))
            .filter(|near| near.abs_diff(x) <= SNAP)
            .unwrap_or(x)
    }

    fn thin_out_before(&mut self, x: u64) {
        let past = self.0.partition_point(|point| point.0 < x);
        if past > MOST_POINTS {
            let mut index = 0;
            self.0.retain(|_| {
                index += 1;
                index > past / 2 || index % 2 == 1
            });
        }
    }
}

pub(crate) struct Retimer {
    reports: Receiver<Vec<Report>>,
    /// From the kernel's clock to the counter, and from the counter to modelled time.
    counter: Curve,
    model: Curve,
    /// Added to modelled times, so that they start out as the counter's.
    offset: Option<u64>,
    waiting: VecDeque<(ClockPair, Vec<Event>)>,
    /// The card's own events, in order.
    own: VecDeque<Event>,
    notices: Vec<String>,
    /// Of the last event that has been handed on.
    latest: Nanos,
    /// Whether the card's own choice of what to record needs events. A program's has its own.
    tells_pauses: bool,
    pub course: Course,
}

fn event(time: Nanos, span: Nanos, body: Body) -> Event {
    Event { time, span, pid: 0, tid: 0, mark: None, body }
}

impl Retimer {
    pub fn new(reports: Receiver<Vec<Report>>, tells_pauses: bool) -> Self {
        let (counter, model, offset, waiting, own, notices, latest, course) = Default::default();
        Self {
            reports,
            counter,
            model,
            offset,
            waiting,
            own,
            notices,
            latest,
            tells_pauses,
            course,
        }
    }

    /// `pair` was read after all of the events.
    pub fn push(&mut self, pair: ClockPair, events: Vec<Event>) {
        self.waiting.push_back((pair, events));
    }

    /// The events that the plugin has caught up with.
    pub fn take_ready(&mut self) -> Vec<Event> {
        while let Ok(reports) = self.reports.try_recv() {
            self.learn(reports);
        }
        self.convert_up_to(self.model.0.last().map_or(0, |last| last.0))
    }

    /// All that are left. Waits until the card has ended.
    pub fn finish(&mut self) -> Vec<Event> {
        while let Ok(reports) = self.reports.recv() {
            self.learn(reports);
        }
        let mut events = self.convert_up_to(u64::MAX);
        let notices = self.notices.drain(..).map(|text| Body::Kernel(KernelEvent::Notice { text }));
        let rest = self.own.drain(..).chain(notices.map(|body| event(Nanos(0), Nanos(0), body)));
        events.extend(rest.map(|own| Event { time: self.latest, ..own }));
        events
    }

    fn learn(&mut self, reports: Vec<Report>) {
        for report in reports {
            match report {
                Report::Reading { counter, time } => {
                    let offset = *self.offset.get_or_insert(counter.wrapping_sub(time));
                    self.model.push(counter, time.wrapping_add(offset));
                    self.course.read_clock(counter);
                }
                // Just before the event for which the clock was read, which may end a region.
                Report::CachedWalks { end, length, lines } => {
                    let time = Nanos(end.wrapping_add(self.offset.unwrap_or(0)).saturating_sub(1));
                    let body = Body::Measurement(MeasurementEvent::CachedWalks { lines });
                    self.own.push_back(event(time, Nanos(length.saturating_sub(1)), body));
                }
                Report::Notice(text) => self.notices.push(text),
                Report::Recording { is_on, time } => {
                    self.course.set_recording(is_on, time);
                    let time = Nanos(time.wrapping_add(self.offset.unwrap_or(0)));
                    let request = if is_on { CardRequest::Start } else { CardRequest::Pause };
                    let told = event(time, Nanos(0), Body::Program(ProgramEvent::Card(request)));
                    self.own.extend(self.tells_pauses.then_some(told));
                }
                Report::ColdReads(count) => self.course.cold_reads = count,
            }
        }
    }

    fn convert_up_to(&mut self, counter: u64) -> Vec<Event> {
        let mut converted = Vec::new();
        while let Some((pair, events)) =
            self.waiting.pop_front_if(|(pair, _)| pair.counter < counter)
        {
            self.counter.push(pair.time, self.model.snap(pair.counter));
            let last = events.last().map_or(0, |last| last.time.0);
            for mut event in events {
                self.convert(&mut event);
                while let Some(own) = self.own.pop_front_if(|own| own.time < event.time) {
                    self.latest = self.latest.max(own.time);
                    converted.push(Event { time: self.latest, ..own });
                }
                self.latest = self.latest.max(event.time);
                converted.push(Event { time: self.latest, ..event });
            }
            self.model.thin_out_before(self.counter.at(last));
            self.counter.thin_out_before(last);
        }
        converted
    }

    fn convert(&self, event: &mut Event) {
        let modelled = |time: u64| self.model.at(self.model.snap(self.counter.at(time)));
        let (then, now) = (event.time.0, modelled(event.time.0));
        let length = |length: &mut u64| {
            if *length > 0 {
                *length = now.saturating_sub(modelled(then.saturating_sub(*length))).max(1);
            }
        };
        event.time = Nanos(now);
        length(&mut event.span.0);
        if let Body::Kernel(KernelEvent::FutexWait { wait_ns, .. })
        | Body::Program(ProgramEvent::Lock { wait_ns, .. }) = &mut event.body
        {
            length(wait_ns);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_event_waits_for_the_plugin_and_gets_the_time_of_its_reading() {
        let (plugin, reports) = std::sync::mpsc::channel();
        let mut retimer = Retimer::new(reports, false);
        let readings = |all: &[(u64, u64)]| {
            plugin
                .send(
                    all.iter().map(|&(counter, time)| Report::Reading { counter, time }).collect(),
                )
                .unwrap();
        };
        // The kernel's clock is 9,000 behind the counter, and reads it 20 too late.
        let wait = KernelEvent::FutexWait { vaddr: Default::default(), wait_ns: 1000, waker: None };
        let events = vec![event(Nanos(2020), Nanos(500), Body::Kernel(wait))];
        retimer.push(ClockPair { counter: 12_010, time: 3000 }, events);
        readings(&[(10_000, 70), (11_000, 50_070)]);
        assert_eq!(retimer.take_ready(), []);
        readings(&[(12_000, 50_170), (12_030, 50_180)]);
        let [Event { time, span, body, .. }] = &retimer.take_ready()[..] else { panic!() };
        assert_eq!((time.0, span.0), (60_000, 24_000));
        assert!(matches!(body, Body::Kernel(KernelEvent::FutexWait { wait_ns: 50_000, .. })));
    }

    #[test]
    fn a_long_run_keeps_few_points_and_the_recent_ones_whole() {
        let mut curve = Curve::default();
        for x in 0..20 * MOST_POINTS as u64 {
            curve.push(x * 10, x * x);
            if x % 1000 == 0 {
                curve.thin_out_before(x * 10);
                assert!(curve.0.len() < MOST_POINTS + 2000);
                assert_eq!(curve.at((x - x.min(100_000)) * 10), (x - x.min(100_000)).pow(2));
            }
        }
    }
}
