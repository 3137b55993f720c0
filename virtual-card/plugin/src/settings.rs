//! The plugin's arguments, each `name=number`.

use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::os::fd::FromRawFd;

use hmtt_machine::{CacheShape, Spec};

use crate::phase::Phase;

pub struct Settings {
    pub output: File,
    pub memory: u64,
    /// With those that only stand between the others, and without.
    pub cpus: usize,
    pub working_cpus: usize,
    /// `None` for the simple one, which has only `cache`.
    pub machine: Option<Spec>,
    pub cache: CacheShape,
    pub details: bool,
    pub truth: bool,
    pub tlb: bool,
    pub from_boot: bool,
    /// Before 8.2, QEMU gives an offset into RAM where it says "physical address".
    pub ram_offsets: bool,
    /// Whether QEMU may give a block's callbacks the number of another CPU.
    pub misnamed_cpus: bool,
    /// Whether the guest's clock follows the host's while all CPUs are halted.
    pub host_time: bool,
    /// Whether QEMU stores all registers for a callback that asks for them, as it does from 9.0.
    pub stores_registers: bool,
    /// Gets a line for each request to the memory controller.
    pub request_log: Option<File>,
    pub disk_log: Option<File>,
    /// A socket to the host, if the guest is to stand still while the host serves it.
    pub lockstep: Option<File>,
    pub gate: Option<File>,
}

impl Settings {
    pub fn parse(arguments: impl Iterator<Item = impl AsRef<str>>) -> Option<Self> {
        let mut numbers = HashMap::new();
        for argument in arguments {
            let (name, value) = argument.as_ref().split_once('=')?;
            numbers.insert(name.to_owned(), value.parse::<u64>().ok()?);
        }
        let number = |name: &str| numbers.get(name).copied();
        let flag = |name| number(name) == Some(1);
        // SAFETY: the host left these descriptors open for the plugin, and QEMU uses none of them.
        let file = |name| number(name).map(|number| unsafe { File::from_raw_fd(number as i32) });
        let mut spec = Vec::new();
        let machine = match file("machine") {
            Some(mut file) => Some(
                file.read_to_end(&mut spec).ok().and_then(|_| postcard::from_bytes(&spec).ok())?,
            ),
            None => None,
        };
        Some(Self {
            machine,
            working_cpus: number("working_cpus")? as usize,
            stores_registers: flag("stores_registers"),
            request_log: file("request_log"),
            output: file("output")?,
            memory: number("memory")?,
            cpus: number("cpus")? as usize,
            cache: CacheShape::within(number("cache")?),
            details: flag("details"),
            truth: flag("truth"),
            tlb: flag("tlb"),
            from_boot: flag("from_boot"),
            ram_offsets: flag("ram_offsets"),
            misnamed_cpus: flag("misnamed_cpus"),
            host_time: flag("host_time"),
            disk_log: file("disk_log"),
            lockstep: file("lockstep"),
            gate: file("gate"),
        })
    }

    pub fn first_phase(&self) -> Phase {
        if self.from_boot { Phase::Booting } else { Phase::Asleep }
    }
}
