//! The events that open a capture: the machine, and where its kernel lies.

use std::time::Duration;

use hmtt_protocol::event::{KernelEvent, Purpose, Session};
use hmtt_protocol::{Nanos, PhysAddr};
use nix::time::{ClockId, clock_gettime};

use crate::hooks::Hooks;
use crate::{Options, Target};

fn nanoseconds(clock: ClockId) -> u64 {
    let time = clock_gettime(clock).expect("Linux has these clocks");
    Duration::from(time).as_nanos() as u64
}

pub fn now() -> Nanos {
    Nanos(nanoseconds(ClockId::CLOCK_MONOTONIC))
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

pub fn describe(options: &Options, hooks: &Hooks) -> KernelEvent {
    let system = nix::sys::utsname::uname().expect("uname cannot fail");
    let (kernel_ns, unix_ns) = read_together(|| now().0, || nanoseconds(ClockId::CLOCK_REALTIME));
    KernelEvent::Session(Box::new(Session {
        host: system.nodename().to_string_lossy().into_owned(),
        kernel: system.release().to_string_lossy().into_owned(),
        cpus: hooks.cpus.last().map_or(0, |last| *last as u16 + 1),
        unix_offset_ns: unix_ns as i64 - kernel_ns as i64,
        tier: hooks.tier.name().into(),
        blind_spots: hooks.blind_spots.clone(),
        whole_system: options.target == Target::System,
        window: options.window.map(|window| window.layout),
    }))
}

/// A CPU that never reported would count as running anything.
pub fn offline_cpus(hooks: &Hooks) -> impl Iterator<Item = KernelEvent> {
    let offline =
        (0..hooks.cpus.last().copied().unwrap_or(0)).filter(|cpu| !hooks.cpus.contains(cpu));
    offline.map(|cpu| KernelEvent::Switch { cpu: cpu as u16, space: None })
}

/// The kernel's sections, and the memory that the firmware keeps.
pub fn kernel_memory() -> impl Iterator<Item = KernelEvent> {
    const NAMED: [&str; 4] = ["Kernel ", "ACPI ", "Reserved", " ROM"];
    procfs::iomem().into_iter().flatten().filter_map(|(_, region)| {
        let purpose = match region.name.as_str() {
            "Kernel code" => Purpose::Text,
            name if NAMED.iter().any(|part| name.contains(part)) => {
                Purpose::Named(name.replace("Kernel ", "kernel "))
            }
            _ => return None,
        };
        // Without privileges every address reads as 0.
        let (first, last) = Some(region.address).filter(|(_, last)| *last != 0)?;
        Some(KernelEvent::KernelMemory { paddr: PhysAddr(first), size: last + 1 - first, purpose })
    })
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
