//! Kernel time to bus time, piece by piece between paired markers.

/// From reading the clock to the marker, and the jitter of that, in nanoseconds.
const JITTER_NS: f64 = 2000.0;
/// How far two crystals may be apart before the rate has been measured.
const DRIFT: f64 = 2e-4;
/// An interval that is further off than this had a jump in it, and says nothing of the rate.
const PLAUSIBLE_DRIFT: f64 = 1e-2;
/// The rate is the mean of about this much of the past, in nanoseconds.
const MEMORY_NS: f64 = 1e9;
/// The stated rate counts as a measurement over this time.
const PRIOR_NS: f64 = 1e7;

/// One instant on both clocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Anchor {
    pub time: u64,
    pub cycle: u64,
}

#[derive(Clone, Copy)]
pub(super) struct ClockMap {
    pub last: Option<Anchor>,
    /// Cycles in a nanosecond.
    pub rate: f64,
    stated_rate: f64,
    weight: f64,
}

fn difference(later: u64, earlier: u64) -> f64 {
    later.wrapping_sub(earlier) as i64 as f64
}

impl ClockMap {
    pub fn new(rate: f64) -> Self {
        Self { last: None, rate, stated_rate: rate, weight: PRIOR_NS }
    }

    pub fn cycles(&self, nanoseconds: u64) -> u64 {
        (nanoseconds as f64 * self.rate).round() as u64
    }

    pub fn predict(&self, from: Anchor, time: u64) -> u64 {
        from.cycle.saturating_add_signed((difference(time, from.time) * self.rate).round() as i64)
    }

    /// The latest time that an event whose marker shows at `cycle` can have, if nothing jumped.
    pub fn deadline(&self, from: Anchor, cycle: u64) -> u64 {
        let elapsed = difference(cycle, from.cycle) / self.rate;
        from.time.saturating_add_signed((elapsed + JITTER_NS + DRIFT * elapsed.abs()) as i64)
    }

    /// How many nanoseconds after its predicted place `to` lies.
    pub fn lateness(&self, from: Anchor, to: Anchor) -> f64 {
        difference(to.cycle, from.cycle) / self.rate - difference(to.time, from.time)
    }

    /// The lateness as a share of what jitter and drift explain.
    pub fn misfit(&self, from: Anchor, to: Anchor) -> f64 {
        self.lateness(from, to).abs() / (JITTER_NS + DRIFT * difference(to.time, from.time).abs())
    }

    /// How far a prediction may be off that only one anchor supports.
    pub fn drift(&self, from: Anchor, time: u64) -> u64 {
        (DRIFT * self.rate * difference(time, from.time).abs()) as u64
    }

    /// A clock that runs from one anchor straight to the other.
    pub fn through(from: Anchor, to: Anchor) -> Option<Self> {
        let rate = difference(to.cycle, from.cycle) / difference(to.time, from.time);
        (rate.is_finite() && rate > 0.0).then(|| Self::new(rate))
    }

    /// The clock for what lies between two anchors. Many small jumps bend the measured rate, so
    /// the stated one is taken where it fits better, and to within `slack_ns`.
    pub fn between(&self, from: Anchor, to: Anchor, slack_ns: u64) -> Self {
        let stated = Self { rate: self.stated_rate, ..*self };
        let limit = self.lateness(from, to).abs().min(slack_ns as f64);
        if stated.lateness(from, to).abs() < limit { stated } else { *self }
    }

    pub fn advance(&mut self, to: Anchor) {
        if let Some(from) = self.last.replace(to) {
            let (elapsed, lateness) = (difference(to.time, from.time), self.lateness(from, to));
            if lateness.abs() <= JITTER_NS + PLAUSIBLE_DRIFT * elapsed {
                self.rate *= 1.0 + lateness / (self.weight + elapsed);
                self.weight = (self.weight + elapsed).min(MEMORY_NS);
            }
        }
    }
}
