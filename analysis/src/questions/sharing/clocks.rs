//! Sets machines' clocks against each other by one fact: no message arrives before it is sent.
//!
//! Each message bounds the offset from one side. The error given is that of the worst offset and
//! steady drift that all the messages allow, so it does not assume that the two ways are alike.

use std::collections::BTreeMap;

use crate::questions::prelude::*;

const MOST_DRIFT: f64 = 500e-6;
const MOST_WINDOWS: usize = 256;
const SEARCH_STEPS: usize = 60;

#[derive(Clone, Copy)]
pub(super) struct Offset {
    /// Nanoseconds.
    pub ahead: f64,
    pub error: f64,
}

/// The least delay in a window, as the two clocks measure it, and when by the pair's first clock.
#[derive(Default)]
struct Quickest(Option<(i64, i64)>);

impl Merge for Quickest {
    fn merge(&mut self, other: &Self) {
        self.0 = self.0.into_iter().chain(other.0).min();
    }
}

#[derive(Default)]
pub(super) struct Clocks {
    /// By sender and receiver.
    ways: BTreeMap<(usize, usize), Timeline<Quickest>>,
}

impl Clocks {
    /// Each end is a machine and its time.
    pub fn add(&mut self, send: (usize, i64), receive: (usize, i64)) {
        if send.0 != receive.0 {
            let (delay, time) = (receive.1.saturating_sub(send.1), send.min(receive).1);
            let way = self
                .ways
                .entry((send.0, receive.0))
                .or_insert_with(|| Timeline::new(1000, MOST_WINDOWS));
            way.at(time.max(0) as u64).merge(&Quickest(Some((delay, time))));
        }
    }

    /// How far the second machine's clock is ahead of the first's at one moment, which each end
    /// gives by its own clock. `None` unless messages went both ways, and fit a steady drift.
    pub fn between(&self, first: (usize, i64), second: (usize, i64)) -> Option<Offset> {
        if first.0 == second.0 {
            return Some(Offset { ahead: 0.0, error: 0.0 });
        }
        if first.0 > second.0 {
            return self
                .between(second, first)
                .map(|offset| Offset { ahead: -offset.ahead, ..offset });
        }
        let points = |from, to| {
            Some(self.ways.get(&(from, to))?.windows.iter().filter_map(|window| window.0))
        };
        let (out, back) = (points(first.0, second.0)?, points(second.0, first.0)?);
        // Clocks may be years apart, which a float would blur.
        let base = out.clone().next()?.0;
        let since = |time: i64| time.saturating_sub(first.1) as f64;
        let above: Vec<_> =
            out.map(|(delay, time)| (delay.saturating_sub(base) as f64, since(time))).collect();
        let below: Vec<_> =
            back.map(|(delay, time)| (-(delay.saturating_add(base) as f64), since(time))).collect();
        let high = |drift: f64| {
            above.iter().map(|(bound, time)| bound - drift * time).fold(f64::MAX, f64::min)
        };
        let low = |drift: f64| {
            below.iter().map(|(bound, time)| bound - drift * time).fold(f64::MIN, f64::max)
        };

        let room = |drift| high(drift) - low(drift);
        let likeliest = peak(-MOST_DRIFT, MOST_DRIFT, room);
        if room(likeliest) < 0.0 {
            return None;
        }
        let [least, most] = [-MOST_DRIFT, MOST_DRIFT]
            .map(|limit| peak(likeliest, limit, |drift| -room(drift).abs()));
        let (high, low) =
            (high(peak(least, most, high)), low(peak(least, most, |drift| -low(drift))));
        Some(Offset { ahead: base as f64 + (high + low) / 2.0, error: ((high - low) / 2.0).ceil() })
    }

    /// Each machine against the first, in the middle of its messages, by the path of least error.
    fn against_first(&self, machines: usize) -> Vec<Option<(Offset, usize)>> {
        let ours = self.ways.iter().filter(|((from, to), _)| *from.min(to) == 0);
        let times = || {
            ours.clone().flat_map(|(_, way)| &way.windows).filter_map(|window| Some(window.0?.1))
        };
        let middle =
            times().min().zip(times().max()).map_or(0, |(first, last)| first.midpoint(last));
        let mut known: Vec<Option<(Offset, usize)>> = vec![None; machines];
        known[0] = Some((Offset { ahead: 0.0, error: 0.0 }, 0));
        let step = |known: &[Option<(Offset, usize)>], from: usize, to: usize| {
            let (start, _) = known[from].filter(|_| known[to].is_none())?;
            let now = middle.saturating_add(start.ahead as i64);
            // The other clock's time at this moment needs the offset, so take that roughly first.
            let rough = self.ways.get(&(from, to))?.windows.iter().find_map(|window| window.0)?.0;
            let link = self.between((from, now), (to, now.saturating_add(rough)))?;
            Some((
                to,
                Offset { ahead: start.ahead + link.ahead, error: start.error + link.error },
                from,
            ))
        };
        while let Some((to, offset, via)) = (self.ways.keys())
            .filter_map(|&(from, to)| step(&known, from, to))
            .min_by(|a, b| a.1.error.total_cmp(&b.1.error))
        {
            known[to] = Some((offset, via));
        }
        known
    }

    pub fn report(&self, findings: &mut Findings, names: &[&str]) {
        let mut rows = Vec::new();
        for (name, known) in names.iter().zip(self.against_first(names.len())).skip(1) {
            let nanos = |time: f64| Cell::Nanos(time.round() as i64);
            let Some((Offset { ahead, error }, via)) = known else {
                findings.say(format!(
                    "The clock of {name} is not aligned: that needs messages both ways, and clocks \
                     that were not stepped."
                ));
                rows.push(row![*name, Cell::None, Cell::None, Cell::None]);
                continue;
            };
            let (ahead, error) = (nanos(ahead), nanos(error));
            findings.say(format!(
                "The clock of {name} is {ahead} ahead of that of {}, within {error}.",
                names[0]
            ));
            rows.push(row![*name, ahead, error, names[via]]);
        }
        findings.table(
            ("clocks", "Clocks", Extent::Whole),
            "capture ahead_ns error_ns through",
            rows,
        );
    }
}

/// Where a function with a single peak is highest, between two bounds in either order.
fn peak(mut start: f64, mut end: f64, height: impl Fn(f64) -> f64) -> f64 {
    for _ in 0..SEARCH_STEPS {
        let third = (end - start) / 3.0;
        if height(start + third) < height(end - third) { start += third } else { end -= third }
    }
    start.midpoint(end)
}
