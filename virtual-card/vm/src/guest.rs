//! Starts a guest, by booting or from a saved one, and ends it.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::thread::{self, sleep};
use std::time::Duration;

use serde_json::json;

use crate::autopsy::diagnose;
use crate::error::{Error, Result, at, in_cache};
use crate::files::{FileService, Unwritten};
use crate::host::{Interrupted, is_readable, lock, memory_file};
use crate::initramfs::Initramfs;
use crate::job::description::HookChoice;
use crate::lockstep::Hold;
use crate::monitor::Monitor;
use crate::plugin::Plugin;
use crate::probe::Abilities;
use crate::qemu::{Launch, Qemu, Version};
use crate::{Kernel, Machine, saved};

/// Even under the card, on a busy host.
const BOOT_PATIENCE: Duration = Duration::from_secs(900);
/// QEMU closes its sockets a while before it has ended.
const EXIT_PATIENCE: Duration = Duration::from_secs(5);
const TICK: Duration = Duration::from_millis(5);
const CONSOLE_TAIL: u64 = 64 << 10;

/// A guest whose `hmtt` waits for a job on `control`. Dropping it ends QEMU.
pub struct Guest {
    pub control: UnixStream,
    pub streams: UnixStream,
    /// Its `/proc/kallsyms`, once it had loaded its hooks.
    pub symbols: Vec<u8>,
    monitor: Option<Monitor>,
    /// Dropped before `qemu`.
    hold: Option<Hold>,
    qemu: Qemu,
    files: FileService,
    /// The serial console, and QEMU's own messages.
    console: File,
    gate: Option<UnixStream>,
}

/// What each QEMU for one kind of guest is started from.
struct Recipe<'a> {
    machine: &'a Machine,
    initramfs: Initramfs,
    interrupted: Interrupted<'a>,
}

impl<'a> Recipe<'a> {
    fn new(
        machine: &'a Machine,
        hooks: Option<HookChoice>,
        interrupted: Interrupted<'a>,
    ) -> Result<Self> {
        let mut initramfs = Initramfs::new(&machine.kernel, machine.modules(), hooks)?;
        machine.marker_module.iter().for_each(|file| initramfs.add_marker_module(file.clone()));
        Ok(Self { machine, initramfs, interrupted })
    }

    /// Boots and saves the guest if that was never done.
    fn saved_guest(&self, qemu: &Version) -> Result<PathBuf> {
        let saved = saved::path(self.machine, qemu, &self.initramfs)?;
        if saved.exists() {
            return Ok(saved);
        }
        let folder = saved.parent().expect("it lies in the cache");
        let _alone = lock(folder, self.interrupted)?;
        if !saved.exists() {
            let partial = tempfile::NamedTempFile::new_in(folder).map_err(in_cache(folder))?;
            log::info!("booting and saving this kind of guest, once");
            let memory = saved::empty_memory(self.machine)?;
            let rest = self.boot(Some(&memory), None)?.into_rest(self.interrupted)?;
            saved::write(partial.as_file(), &memory, &rest).map_err(in_cache(&saved))?;
            partial.persist(&saved).map_err(|failure| in_cache(&saved)(failure.error))?;
            saved::make_room(folder)?;
        }
        Ok(saved)
    }

    fn spawn(
        &self,
        mut launch: Launch,
        memory: Option<&File>,
        plugin: Option<&Plugin>,
    ) -> Result<Guest> {
        let lockstep = match plugin {
            Some(it) => it.install(&mut launch, self.machine, Abilities::probe()?.interface)?,
            None => None,
        };
        let (gate, asking, hold) = match lockstep {
            Some(ends) => (Some(ends.gate), Some(ends.files), Some(ends.hold)),
            None => (None, None, None),
        };
        let (control, streams) = (launch.socket("control")?, launch.socket("streams")?);
        let files = FileService::start(launch.socket("files")?, asking)?;
        let monitor = launch.monitor("monitor")?;

        let backend = match memory {
            Some(file) => format!("file,share=on,mem-path={}", launch.pass_file(file.try_clone()?)),
            None => "ram".into(),
        };
        let size = self.machine.memory;
        launch.option("-object", format!("memory-backend-{backend},id=ram,size={size}"));
        let console = memory_file()?;
        let path = launch.pass_file(console.try_clone()?);
        launch.option("-chardev", format!("file,id=console,append=on,path={path}"));
        launch.command.args(self.machine.hardware(&launch.version));
        let own_path = format!("/proc/self/fd/{}", console.as_raw_fd());
        let qemu = launch.spawn(OpenOptions::new().append(true).open(own_path)?)?;
        let monitor = Monitor::greet(monitor).ok();
        let symbols = Vec::new();
        Ok(Guest { control, streams, symbols, monitor, hold, qemu, files, console, gate })
    }

    fn boot(&self, memory: Option<&File>, plugin: Option<&Plugin>) -> Result<Guest> {
        let mut launch = Launch::new()?;
        let path = launch.pass_bytes(&self.initramfs.build()?)?;
        launch.option("-initrd", path);
        let mut guest = self.spawn(launch, memory, plugin)?;
        guest.gate = None;
        guest.control.set_nonblocking(true)?;
        let is_ready = |guest: &mut Guest| {
            // It keeps what it has read when there is no more for now.
            _ = guest.control.read_to_end(&mut guest.symbols);
            Ok(guest.symbols.pop_if(|last| *last == 0).is_some())
        };
        guest.wait_until(self.interrupted, is_ready)?;
        guest.control.set_nonblocking(false)?;
        Ok(guest)
    }

    fn restore(&self, mut launch: Launch, saved: &Path, plugin: Option<&Plugin>) -> Result<Guest> {
        let memory = saved::empty_memory(self.machine)?;
        launch.command.args(["-incoming", "defer", "-S"]);
        // A QEMU that waits for a guest does not touch its memory.
        let (guest, rest) = thread::scope(|scope| {
            let rest = scope.spawn(|| saved::read(File::open(saved)?, &memory));
            (self.spawn(launch, Some(&memory), plugin), rest.join().expect("it does not panic"))
        });
        let (mut guest, saved::Rest { symbols, state }) = (guest?, rest.map_err(at(saved))?);
        guest.symbols = symbols;
        guest.once(|monitor| monitor.migrate("migrate-incoming")?.write_all(&state))?;
        let loaded = |guest: &mut Guest| Ok(guest.ask("query-status")?["status"] != "inmigrate");
        guest.wait_until(self.interrupted, loaded)?;
        Ok(guest)
    }

    /// Replaces a saved guest that is of no use, or that another run has just removed.
    fn restore_or_renew(&self, plugin: Option<&Plugin>) -> Result<Guest> {
        let launch = Launch::new()?;
        let saved = self.saved_guest(&launch.version)?;
        match self.restore(launch, &saved, plugin) {
            Err(cause @ (Error::File { .. } | Error::Died(_))) => {
                log::info!("cannot use the saved guest: {cause}");
                if let Err(cause) = fs::remove_file(&saved)
                    && cause.kind() != io::ErrorKind::NotFound
                {
                    return Err(in_cache(&saved)(cause));
                }
                let launch = Launch::new()?;
                let saved = self.saved_guest(&launch.version)?;
                self.restore(launch, &saved, plugin)
            }
            outcome => outcome,
        }
    }
}

impl Guest {
    /// Does what may take long or fail in the cache, so that [`Self::start`] is quick.
    pub(crate) fn prepare(
        machine: &Machine,
        hooks: Option<HookChoice>,
        interrupted: Interrupted,
    ) -> Result<()> {
        let (recipe, launch) = (Recipe::new(machine, hooks, interrupted)?, Launch::new()?);
        if machine.can_be_saved() {
            recipe.saved_guest(&launch.version)?;
        }
        Ok(())
    }

    /// Whether the host has all the programs that a guest needs.
    pub fn check(kernel: &Kernel) -> Result<()> {
        Abilities::probe()
            .and(Initramfs::new(kernel, &[], None).and_then(|it| it.build()))
            .map(drop)
    }

    pub(crate) fn start(
        machine: &Machine,
        tracing: Option<(Plugin, HookChoice)>,
        interrupted: Interrupted,
    ) -> Result<Self> {
        let (plugin, hooks) = tracing.unzip();
        let (recipe, plugin) = (Recipe::new(machine, hooks, interrupted)?, plugin.as_ref());
        let mut guest = if machine.can_be_saved() && !plugin.is_some_and(Plugin::follows_the_boot) {
            recipe.restore_or_renew(plugin)?
        } else {
            let memory = machine.memory_is_a_file().then(|| saved::empty_memory(machine));
            recipe.boot(memory.transpose()?.as_ref(), plugin)?
        };
        // Only now, as QEMU neither saves nor restores a guest that has this device.
        if machine.memory_is_a_file() {
            let device = json!({
                "driver": "vhost-user-fs-pci", "bus": "files", "chardev": "files", "tag": "files"
            });
            guest.once(|monitor| monitor.ask("device_add", device))?;
        }
        guest.once(|monitor| monitor.ask("cont", json!({})))?;
        // A timer must wake the guest before its orders come, or the two would race.
        let stands = |guest: &mut Guest| Ok(guest.gate.as_ref().is_none_or(is_readable));
        guest.wait_until(interrupted, stands)?;
        Ok(guest)
    }

    /// Gives the guest its first orders. One that must not see the host's timing has stood still so
    /// far, and goes on with all of them in its memory.
    pub fn release(&mut self, orders: &[u8]) -> Result<()> {
        // In the pieces that QEMU reads, so that it cuts them alike however soon it comes.
        orders.chunks(4096).try_for_each(|piece| self.control.write_all(piece))?;
        if let Some(_gate) = self.gate.take() {
            self.wait_until(&|| false, |guest| Ok(unread_bytes(&guest.control) == 0))?;
            // Once this is answered, QEMU has also passed on what it read.
            self.ask("query-status")?;
        }
        Ok(())
    }

    fn into_rest(mut self, interrupted: Interrupted) -> Result<saved::Rest> {
        let mut state = Vec::new();
        self.once(|monitor| monitor.migrate("migrate")?.read_to_end(&mut state))?;
        self.wait_until(interrupted, |guest| {
            let progress = guest.ask("query-migrate")?;
            if progress["status"] == "failed" {
                return Err(io::Error::other(format!(
                    "cannot save it: {}",
                    progress["error-desc"]
                )));
            }
            Ok(progress["status"] == "completed")
        })?;
        Ok(saved::Rest { symbols: self.symbols, state })
    }

    fn monitor(&mut self) -> io::Result<&mut Monitor> {
        self.monitor.as_mut().ok_or(io::ErrorKind::UnexpectedEof.into())
    }

    fn ask(&mut self, command: &str) -> io::Result<serde_json::Value> {
        self.monitor()?.ask(command, json!({}))
    }

    fn once<T>(&mut self, talk: impl FnOnce(&mut Monitor) -> io::Result<T>) -> Result<T> {
        self.monitor().and_then(talk).map_err(|cause| self.explain(cause))
    }

    /// QEMU has either refused, or gone.
    fn explain(&mut self, cause: io::Error) -> Error {
        if cause.kind() == io::ErrorKind::Other { cause.into() } else { self.autopsy() }
    }

    fn wait_until(
        &mut self,
        interrupted: Interrupted,
        mut done: impl FnMut(&mut Self) -> io::Result<bool>,
    ) -> Result<()> {
        for _ in 0..BOOT_PATIENCE.as_millis() / TICK.as_millis() {
            match done(self) {
                Ok(true) => return Ok(()),
                Ok(false) if interrupted() => return Err(Error::Interrupted),
                Ok(false) if self.qemu.has_ended() => return Err(self.autopsy()),
                Ok(false) => sleep(TICK),
                Err(cause) => return Err(self.explain(cause)),
            }
        }
        Err(Error::Hung(BOOT_PATIENCE.as_secs()))
    }

    pub fn check_files(&mut self) -> Result<()> {
        self.files.check()
    }

    pub fn stop(&mut self) -> Result<Unwritten> {
        self.hold = None;
        self.qemu.stop();
        self.files.finish()
    }

    /// The end of what the guest's kernel, our programs in it and QEMU have printed.
    pub fn console(&mut self) -> String {
        let mut text = Vec::new();
        let length = self.console.metadata().map_or(0, |file| file.len());
        let start = self.console.seek(SeekFrom::Start(length.saturating_sub(CONSOLE_TAIL)));
        let _ = start.and_then(|_| self.console.read_to_end(&mut text));
        String::from_utf8_lossy(&text).into_owned()
    }

    /// Why a guest has ended that should not have.
    pub fn autopsy(&mut self) -> Error {
        self.hold = None;
        let status = self.qemu.wait(EXIT_PATIENCE);
        self.qemu.stop();
        let console = self.console();
        log::debug!("the guest's console:\n{console}");
        Error::Died(diagnose(&console, status))
    }
}

/// Of those that we have sent.
fn unread_bytes(socket: &UnixStream) -> libc::c_int {
    let mut count = 0;
    // SAFETY: the request writes one `int`.
    unsafe { libc::ioctl(socket.as_raw_fd(), libc::TIOCOUTQ, &mut count) };
    count
}
