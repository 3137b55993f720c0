//! The kernel's clocks.

use std::time::Duration;

use hmtt_protocol::Nanos;
use nix::time::{ClockId, clock_gettime};

fn nanoseconds(clock: ClockId) -> u64 {
    let time = clock_gettime(clock).expect("Linux has these clocks");
    Duration::from(time).as_nanos() as u64
}

pub fn now() -> Nanos {
    Nanos(nanoseconds(ClockId::CLOCK_MONOTONIC))
}

/// What to add to [`now`] for nanoseconds since 1970.
pub fn unix_offset_ns() -> i64 {
    let (kernel_ns, unix_ns) = read_together(|| now().0, || nanoseconds(ClockId::CLOCK_REALTIME));
    unix_ns as i64 - kernel_ns as i64
}

/// Of this thread.
pub fn cpu_time() -> Duration {
    Duration::from_nanos(nanoseconds(ClockId::CLOCK_THREAD_CPUTIME_ID))
}

/// What two clocks showed at one moment. The narrowest of a few tries was not interrupted.
pub fn read_together(outer: impl Fn() -> u64, inner: impl Fn() -> u64) -> (u64, u64) {
    let tries = [(); 3].map(|()| (outer(), inner(), outer()));
    let width = |(before, _, after): &(u64, u64, u64)| after.wrapping_sub(*before);
    let (before, inner, after) = tries.into_iter().min_by_key(width).expect("there are three");
    (before.midpoint(after), inner)
}

/// One instant on the time-stamp counter and on the kernel's clock.
pub fn read_counter_and_clock() -> (u64, Nanos) {
    // SAFETY: every x86-64 processor has both instructions, and they touch no memory.
    let ticks = || unsafe {
        std::arch::x86_64::_mm_lfence();
        std::arch::x86_64::_rdtsc()
    };
    let (ticks, ns) = read_together(ticks, || now().0);
    (ticks, Nanos(ns))
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::read_together;

    #[test]
    fn an_interruption_does_not_set_two_clocks_apart() {
        for interrupted in 0..9 {
            let readings = Cell::new(0);
            let time = || {
                let number = readings.replace(readings.get() + 1);
                10 * number + if number >= interrupted { 1_000_000 } else { 0 }
            };
            let (ours, theirs) = read_together(time, || time() + 500);
            assert_eq!(theirs - ours, 500, "interrupted before reading {interrupted}");
        }
    }
}
