//! Finds out whether the installed QEMU can hold the card, by starting it without a machine.

use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::sync::OnceLock;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::error::{Error, Result};
use crate::host::{cache_path, memory_file, version_of};
use crate::monitor::Monitor;
use crate::plugin::{DISK_EVENTS, Interface, log_events};
use crate::qemu::{Launch, Qemu, Version};

/// Those of every guest that a distribution may leave out of its build.
const DEVICES: [&str; 4] =
    ["pcie-root-port", "vhost-user-fs-pci", "virtio-9p-pci", "virtio-serial-pci"];
/// The probe itself causes this one.
const EVENT: &str = "handle_qmp_command";
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Abilities {
    pub interface: Interface,
    version: Version,
    /// Fedora's QEMU, for one, has trace events for SystemTap alone.
    logs_the_disk: bool,
}

/// The banner of the QEMU that would run the guest, if that can hold the card, and what it lacks.
pub fn qemu_version() -> Result<String> {
    let Abilities { version, logs_the_disk, .. } = Abilities::ask_qemu()?;
    let lacks = [
        (!logs_the_disk).then_some("; --disk needs the `log` trace backend"),
        (!version.shows_stores_to_devices()).then_some("; --deterministic needs another release"),
    ];
    Ok(version.text + &lacks.into_iter().flatten().collect::<String>())
}

impl Abilities {
    /// Asking takes a fifth of a second, so the answer of a QEMU that is fit is kept in the cache, once
    /// there is one.
    pub fn probe() -> Result<Self> {
        static FOUND: OnceLock<Abilities> = OnceLock::new();
        if let Some(found) = FOUND.get() {
            return Ok(found.clone());
        }
        let launch = Launch::new()?;
        let qemu = version_of(launch.command.get_program().as_ref())?;
        let name =
            Sha256::digest(format!("{qemu} {} {}", launch.version.text, env!("CARGO_PKG_VERSION")));
        let file = cache_path(&format!("qemu-{name:x}")[..29]).ok();
        let kept =
            file.as_ref().and_then(|file| serde_json::from_slice(&fs::read(file).ok()?).ok());
        let found = match kept {
            Some(found) => found,
            None => {
                let found = Self::ask_qemu()?;
                _ = file.map(|file| fs::write(file, json!(found).to_string()));
                found
            }
        };
        Ok(FOUND.get_or_init(|| found).clone())
    }

    fn ask_qemu() -> Result<Self> {
        let mut refusal = String::new();
        for interface in Interface::KNOWN {
            match Probe::start(interface)? {
                Ok(probe) => return probe.ask(),
                Err(words) => refusal = words,
            }
        }
        let (lack, fix) = if refusal.contains("requires API version") {
            ("a plugin interface that this hmtt knows", "use QEMU 7.2 to 11.1, or a newer hmtt")
        } else if refusal.contains("plugin interface not enabled") {
            ("plugins", "use one that was built with --enable-plugins")
        } else {
            ("a way to load the card's plugin", "use another build of it")
        };
        Err(unfit(&Launch::new()?.version, lack, &format!("{fix} (it says {refusal:?})")))
    }

    pub fn check_disk(&self) -> Result<()> {
        if self.logs_the_disk {
            return Ok(());
        }
        let lack = "the log of NVMe commands that --disk needs";
        Err(unfit(&self.version, lack, "use one that was built with --enable-trace-backends=log"))
    }

    pub fn check_lockstep(&self) -> Result<()> {
        if self.version.shows_stores_to_devices() {
            return Ok(());
        }
        let lack = "a way for plugins to see stores to devices, which --deterministic needs";
        Err(unfit(&self.version, lack, "use QEMU 7.2 to 10.0, or from 11.0.5 or 11.1.2 on"))
    }
}

fn unfit(version: &Version, lack: &str, fix: &str) -> Error {
    Error::QemuUnfit { version: version.text.clone(), lack: lack.into(), fix: fix.into() }
}

/// A QEMU that has taken the plugin.
struct Probe {
    interface: Interface,
    version: Version,
    monitor: Monitor,
    log: File,
    _process: Qemu,
}

impl Probe {
    /// The inner error holds the last words of a QEMU that would not start.
    fn start(interface: Interface) -> Result<std::result::Result<Self, String>> {
        let mut launch = Launch::new()?;
        let empty = "-nodefaults -no-user-config -display none -machine none -accel tcg";
        launch.command.args(empty.split(' '));
        interface.load_plugin(&mut launch, &[])?;
        let log = log_events(&mut launch, &[EVENT])?;
        let socket = launch.monitor("monitor")?;
        socket.set_read_timeout(Some(PATIENCE))?;
        let (version, mut messages) = (launch.version.clone(), memory_file()?);
        let process = launch.spawn(messages.try_clone()?)?;
        match Monitor::greet(socket) {
            Ok(monitor) => Ok(Ok(Self { interface, version, monitor, log, _process: process })),
            Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => {
                Err(Error::Hung(PATIENCE.as_secs()))
            }
            Err(_) => {
                drop(process);
                Ok(Err(text_of(&mut messages)?.lines().last().unwrap_or_default().into()))
            }
        }
    }

    fn ask(mut self) -> Result<Abilities> {
        if let Some(device) = DEVICES.into_iter().find(|device| !self.has_device(device)) {
            let lack = format!("the device {device}");
            return Err(unfit(&self.version, &lack, "use a full build, such as Debian's"));
        }
        let logs_the_disk = self.has_device("nvme")
            && DISK_EVENTS.iter().all(|event| self.has_event(event))
            && text_of(&mut self.log)?.contains(EVENT);
        Ok(Abilities { interface: self.interface, version: self.version, logs_the_disk })
    }

    fn has_device(&mut self, name: &str) -> bool {
        self.monitor.ask("device-list-properties", json!({"typename": name})).is_ok()
    }

    fn has_event(&mut self, name: &str) -> bool {
        let states = self.monitor.ask("trace-event-get-state", json!({"name": name}));
        states.is_ok_and(|states| states[0]["state"] != "unavailable")
    }
}

fn text_of(file: &mut File) -> io::Result<String> {
    let mut bytes = Vec::new();
    file.rewind().and_then(|()| file.read_to_end(&mut bytes))?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
