//! The events that open a capture: the machine, and where its kernel lies.

use std::ops::Range;

use hmtt_protocol::PhysAddr;
use hmtt_protocol::event::{KernelEvent, Purpose, Session};

use crate::hooks::Hooks;
use crate::{Options, Target, time};

pub fn describe(options: &Options, hooks: &Hooks) -> KernelEvent {
    let system = nix::sys::utsname::uname().expect("uname cannot fail");
    KernelEvent::Session(Box::new(Session {
        host: system.nodename().to_string_lossy().into_owned(),
        kernel: system.release().to_string_lossy().into_owned(),
        cpus: hooks.cpus.last().map_or(0, |last| *last as u16 + 1),
        unix_offset_ns: time::unix_offset_ns(),
        tier: hooks.tier.name().into(),
        blind_spots: hooks.blind_spots.clone(),
        whole_system: options.target == Target::System,
        refusal: hooks.refusal.as_ref().map(ToString::to_string),
        has_kernel_frames: hooks.sees_kernel_frames,
        names_strangers: options.window.is_some() && hooks.machine.pid_level == 0,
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
        Some(KernelEvent::KernelMemory {
            paddr: PhysAddr(first),
            size: last + 1 - first,
            purpose,
            name: None,
        })
    })
}

pub fn own_memory(ranges: Vec<Range<PhysAddr>>) -> impl Iterator<Item = KernelEvent> {
    ranges.into_iter().map(|Range { start: paddr, end }| KernelEvent::KernelMemory {
        paddr,
        size: end.0 - paddr.0,
        purpose: Purpose::Tracer,
        name: None,
    })
}
