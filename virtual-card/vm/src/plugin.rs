//! Puts the card into QEMU. Its code is in `virtual-card/plugin`, and is carried inside this crate.

use std::fs::File;
use std::io::{self, PipeReader, PipeWriter};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;

use hmtt_machine::{CacheShape, Spec};
use hmtt_protocol::region_key;
use hmtt_sync_user::program::SHIM;
use hmtt_vm_abi::Selection;
use nix::fcntl::{FcntlArg, fcntl};
use serde::{Deserialize, Serialize};

use crate::host::{file_of, memory_file};
use crate::lockstep::Lockstep;
use crate::qemu::Launch;
use crate::{Clock, Machine, allocators};

const LIBRARY: &[u8] = include_bytes!(env!("HMTT_PLUGIN"));
/// What QEMU logs of the disk's commands, from which the plugin learns the device's accesses.
pub(crate) const DISK_EVENTS: [&str; 4] =
    ["pci_nvme_admin_cmd", "pci_nvme_read", "pci_nvme_write", "pci_nvme_map_addr"];

/// A version of QEMU's plugin interface, which the plugin claims to be built for.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Interface(u8);

impl Interface {
    /// Each is the oldest that some QEMUs take: those before 9.0, those up to 11.0, and 11.1.
    pub const KNOWN: [Self; 3] = [Self(1), Self(2), Self(7)];

    /// Without settings, the plugin does nothing.
    pub fn load_plugin(self, launch: &mut Launch, settings: &[(&str, u64)]) -> io::Result<()> {
        let library = launch.pass_bytes(LIBRARY)?;
        let settings = settings.iter().map(|(name, value)| format!(",{name}={value}"));
        launch.option("-plugin", library + &settings.collect::<String>());
        launch.command.env("HMTT_PLUGIN_VERSION", self.0.to_string());
        Ok(())
    }
}

/// The file into which QEMU will log these trace events.
pub(crate) fn log_events(launch: &mut Launch, events: &[&str]) -> io::Result<File> {
    let log = memory_file()?;
    let path = launch.pass_file(log.try_clone()?);
    launch.option("-D", path);
    events.iter().for_each(|event| launch.option("-trace", event));
    Ok(log)
}

/// What stands between the guest's CPUs and the bus.
#[derive(Clone, Debug)]
pub enum Hardware {
    /// One cache, and misses that take no time.
    Simple(CacheShape),
    Timed(Box<Spec>),
}

impl Hardware {
    pub fn spec(&self) -> Option<&Spec> {
        match self {
            Self::Simple(_) => None,
            Self::Timed(spec) => Some(spec),
        }
    }

    /// The size and the ways of the last level.
    pub fn last_level(&self) -> (u64, u64) {
        match self {
            Self::Simple(shape) => (shape.size(), shape.ways),
            Self::Timed(spec) => (spec.llc.size, spec.llc.ways),
        }
    }
}

/// The part of a run that is traced. Times are the guest's, from the program's start or the region's first.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Part {
    pub region: Option<String>,
    pub skip: Duration,
    pub length: Option<Duration>,
}

impl Part {
    pub(crate) fn is_whole_run(&self) -> bool {
        *self == Self::default()
    }

    fn selection(&self) -> Selection {
        let ns = |time: Duration| time.as_nanos().try_into().unwrap_or(u64::MAX);
        let region = self.region.as_ref().map(|name| region_key(name.as_bytes()));
        Selection { region, skip_ns: ns(self.skip), length_ns: self.length.map(ns) }
    }
}

#[derive(Clone, Debug)]
pub struct Model {
    pub hardware: Hardware,
    /// Whether records come with what a real card cannot see, such as their instruction.
    pub details: bool,
    /// Whether no read passes an event, and each write-back tells when it was stored. It needs details.
    pub keeps_order: bool,
    /// Whether each record comes with what caused it.
    pub truth: bool,
    /// Whether heap objects are followed, so that the truth must know them too.
    pub has_objects: bool,
    /// Whether each miss of the TLB reads a page table from memory.
    pub tlb: bool,
    pub from_boot: bool,
    pub part: Part,
    /// Whether the tracer's work stays out of the machine, and that of fetching files from the host.
    pub hides_tracer: bool,
    pub hides_files: bool,
    /// Gets a line for each request to the memory controller, to hold that against another.
    pub request_log: Option<PathBuf>,
}

/// The card's end inside QEMU.
pub struct Plugin {
    model: Model,
    output: PipeWriter,
}

impl Plugin {
    pub(crate) fn new(model: Model) -> io::Result<(Self, PipeReader)> {
        let (input, output) = io::pipe()?;
        // Only speed depends on it.
        let _ = fcntl(&output, FcntlArg::F_SETPIPE_SZ(1 << 20));
        Ok((Self { model, output }, input))
    }

    pub(crate) fn follows_the_boot(&self) -> bool {
        self.model.from_boot
    }

    pub(crate) fn install(
        &self,
        launch: &mut Launch,
        machine: &Machine,
        interface: Interface,
    ) -> io::Result<Option<Lockstep>> {
        let Model { ref hardware, details, truth, tlb, from_boot, ref request_log, .. } =
            self.model;
        // While a part is skipped, the plugin sees no function return.
        let sees_heap = truth && self.model.has_objects && self.model.part.is_whole_run();
        let functions = if sees_heap { allocators::functions() } else { Vec::new() };
        let model = postcard::to_stdvec(&(hardware.spec(), self.model.part.selection(), functions));
        let qemu = launch.version.number;
        let mut settings = vec![
            ("output", launch.pass(self.output.try_clone()?) as u64),
            ("memory", machine.memory),
            ("cpus", machine.emulated_cpus().into()),
            ("working_cpus", machine.cpus.into()),
            ("cache", hardware.last_level().0),
            ("details", details.into()),
            ("keeps_order", self.model.keeps_order.into()),
            ("truth", truth.into()),
            ("tlb", tlb.into()),
            ("from_boot", from_boot.into()),
            ("ram_offsets", (qemu < (8, 2)).into()),
            ("misnamed_cpus", (qemu >= (10, 0) && machine.cpus > 1).into()),
            ("can_drop_callbacks", (qemu >= (8, 0)).into()),
            ("hides_tracer", self.model.hides_tracer.into()),
            ("hides_files", self.model.hides_files.into()),
            ("model", launch.pass(file_of(&model.map_err(io::Error::other)?)?) as u64),
            ("shim", launch.pass(file_of(SHIM)?) as u64),
            ("stores_registers", (qemu >= (9, 0)).into()),
        ];
        if let Some(path) = request_log {
            settings.push(("request_log", launch.pass(File::create_new(path)?) as u64));
        }
        if machine.disk.is_some() {
            let log = log_events(launch, &DISK_EVENTS)?;
            settings.push(("disk_log", launch.pass(log) as u64));
        }
        let mut lockstep = None;
        if machine.clock == Clock::InstructionsOnly {
            let (waiting, gate) = UnixStream::pair()?;
            settings.push(("gate", launch.pass(waiting) as u64));
            let monitor = launch.monitor("lockstep")?;
            let (asking, asked) = UnixStream::pair()?;
            settings.push(("lockstep", launch.pass(asking) as u64));
            lockstep = Some(Lockstep::start(gate, asked, monitor)?);
        }
        interface.load_plugin(launch, &settings)?;
        Ok(lockstep)
    }
}
