//! Turns the time stamps of records into kernel time.
//!
//! Where the kernel itself trusts the time-stamp counter, programs read that: it costs half as much
//! as asking for the time. Each poll ties it to the kernel's clock anew, so no drift builds up.

use std::fs;

use hmtt_protocol::Nanos;

use crate::time::{now, read_counter_and_clock};

const CLOCK_SOURCE: &str = "/sys/devices/system/clocksource/clocksource0/current_clocksource";
/// The rate is measured over at least this long, once the clock is that old.
const BASELINE_NS: u64 = 50_000_000;
const RATE_SHIFT: u32 = 32;

#[derive(Clone, Copy)]
struct Reading {
    ticks: u64,
    ns: u64,
}

#[derive(Clone, Copy)]
pub struct Clock {
    tsc: bool,
    baseline: Reading,
    next_baseline: Reading,
    latest: Reading,
    /// Nanoseconds a tick, in fixed point.
    rate: u64,
}

impl Clock {
    pub fn new() -> Self {
        let tsc = fs::read_to_string(CLOCK_SOURCE).is_ok_and(|name| name.starts_with("tsc"));
        let latest = read(tsc);
        Self { tsc, baseline: latest, next_baseline: latest, latest, rate: 1 << RATE_SHIFT }
    }

    pub fn is_tsc(&self) -> bool {
        self.tsc
    }

    pub fn latest(&self) -> Nanos {
        Nanos(self.latest.ns)
    }

    pub fn calibrate(&mut self) {
        self.latest = read(self.tsc);
        if self.latest.ns - self.next_baseline.ns > BASELINE_NS {
            self.baseline = std::mem::replace(&mut self.next_baseline, self.latest);
        }
        let ns = u128::from(self.latest.ns - self.baseline.ns) << RATE_SHIFT;
        let ticks = self.latest.ticks.saturating_sub(self.baseline.ticks);
        self.rate = ns.checked_div(ticks.into()).map_or(self.rate, |rate| rate as u64);
    }

    #[inline]
    pub fn duration(&self, ticks: u64) -> u64 {
        ((u128::from(ticks) * u128::from(self.rate)) >> RATE_SHIFT) as u64
    }

    /// Never later than the last calibration, whatever a ring claims.
    #[inline]
    pub fn time(&self, stamp: u64) -> Nanos {
        Nanos(self.latest.ns.saturating_sub(self.duration(self.latest.ticks.saturating_sub(stamp))))
    }
}

fn read(tsc: bool) -> Reading {
    if !tsc {
        let ns = now().0;
        return Reading { ticks: ns, ns };
    }
    let (ticks, Nanos(ns)) = read_counter_and_clock();
    Reading { ticks, ns }
}
