//! Starts a guest, by booting or from a saved one, and tells how it died.

use std::fs::{self, File, OpenOptions};
use std::io::{self, PipeWriter, Read, Seek, SeekFrom};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use serde_json::json;

use super::error::{Error, Result, at};
use super::host::lock;
use super::monitor::Monitor;
use super::plugin::Plugin;
use super::qemu::{Launch, Qemu, memory_file};
use super::{Kernel, Machine, initramfs, saved};

/// Even under the card, on a busy host.
const BOOT_PATIENCE: Duration = Duration::from_secs(900);
const TICK: Duration = Duration::from_millis(5);
const CONSOLE_TAIL: u64 = 64 << 10;
/// QEMU hands `exec:` to a shell, so the path goes through a variable and stays text.
const SAVED_VARIABLE: &str = "HMTT_SAVED_GUEST";

/// A guest whose `init.sh` waits for two lines on `control`. Dropping it ends QEMU.
pub struct Guest {
    pub control: UnixStream,
    pub streams: UnixStream,
    monitor: Option<Monitor>,
    qemu: Qemu,
    /// The serial console, and QEMU's own messages.
    console: File,
    gate: Option<PipeWriter>,
}

/// Says whether the user has asked us to stop.
type Interrupted<'a> = &'a dyn Fn() -> bool;

impl Guest {
    /// Boots and saves the guest if that was never done, so that [`Self::start`] is quick.
    pub fn prepare(machine: &Machine, interrupted: Interrupted) -> Result<()> {
        let initramfs = initramfs::build(&machine.kernel, machine.modules())?;
        let launch = Launch::new()?;
        let saved = saved::path(machine, &launch.version, &initramfs)?;
        if machine.can_be_saved() && !saved.exists() {
            let folder = saved.parent().expect("it lies in the cache");
            let _alone = lock(folder)?;
            if !saved.exists() {
                log::info!("booting and saving this kind of guest, once");
                let mut launch = launch;
                let partial = tempfile::NamedTempFile::new_in(folder).map_err(at(folder))?;
                launch.command.env(SAVED_VARIABLE, partial.path());
                Self::boot(launch, machine, &initramfs, interrupted)?.save(interrupted)?;
                partial.persist(&saved).map_err(|failure| at(&saved)(failure.error))?;
                saved::make_room(folder)?;
            }
        }
        Ok(())
    }

    /// Whether the host has all the programs that a guest needs.
    pub fn check(kernel: &Kernel) -> Result<()> {
        Launch::new().and(initramfs::build(kernel, &[])).map(drop)
    }

    pub fn start(
        machine: &Machine,
        plugin: Option<Plugin>,
        interrupted: Interrupted,
    ) -> Result<Self> {
        let initramfs = initramfs::build(&machine.kernel, machine.modules())?;
        let mut launch = Launch::new()?;
        let saved = saved::path(machine, &launch.version, &initramfs)?;
        let from_boot = plugin.as_ref().is_some_and(Plugin::follows_the_boot);
        let gate = plugin.map(|plugin| plugin.install(&mut launch, machine)).transpose()?.flatten();
        if from_boot || !saved.exists() {
            drop(gate);
            return Self::boot(launch, machine, &initramfs, interrupted);
        }
        saved::note_use(&saved);
        Self::restore(launch, machine, &initramfs, &saved, gate, interrupted)
    }

    fn spawn(mut launch: Launch, machine: &Machine, initramfs: &[u8]) -> Result<Self> {
        let mut port = |name: &str| {
            let (ours, theirs) = UnixStream::pair()?;
            let theirs = launch.pass(theirs);
            launch.option("-chardev", format!("socket,id={name},fd={theirs}"));
            io::Result::Ok(ours)
        };
        let (control, streams, monitor) = (port("control")?, port("streams")?, port("monitor")?);
        launch.option("-mon", "chardev=monitor,mode=control");

        let console = memory_file()?;
        let path = launch.pass_file(console.try_clone()?);
        launch.option("-chardev", format!("file,id=console,append=on,path={path}"));
        let path = launch.pass_bytes(initramfs)?;
        launch.option("-initrd", path);
        launch.command.args(machine.hardware());
        let own_path = format!("/proc/self/fd/{}", console.as_raw_fd());
        let qemu = launch.spawn(OpenOptions::new().append(true).open(own_path)?)?;
        let monitor = Monitor::greet(monitor).ok();
        Ok(Self { control, streams, monitor, qemu, console, gate: None })
    }

    fn boot(
        launch: Launch,
        machine: &Machine,
        initramfs: &[u8],
        interrupted: Interrupted,
    ) -> Result<Self> {
        if launch.version.number >= (10, 0) && machine.kernel.release.starts_with("6.1.") {
            log::warn!("Linux 6.1 can hang as it boots under QEMU 10: use `--kernel 6.12`");
        }
        let mut guest = Self::spawn(launch, machine, initramfs)?;
        guest.control.set_nonblocking(true)?;
        guest.wait_until(interrupted, |guest| Ok(matches!(guest.control.read(&mut [0]), Ok(1))))?;
        guest.control.set_nonblocking(false)?;
        Ok(guest)
    }

    fn restore(
        mut launch: Launch,
        machine: &Machine,
        initramfs: &[u8],
        saved: &Path,
        gate: Option<PipeWriter>,
        interrupted: Interrupted,
    ) -> Result<Self> {
        launch.command.env(SAVED_VARIABLE, saved);
        launch.option("-incoming", format!("exec:cat \"${SAVED_VARIABLE}\""));
        launch.command.args(gate.is_some().then_some("-S"));
        let mut guest = Self { gate, ..Self::spawn(launch, machine, initramfs)? };
        let loaded = |guest: &mut Self| Ok(guest.ask("query-status")?["status"] != "inmigrate");
        match guest.wait_until(interrupted, loaded) {
            Err(Error::Died(cause)) => {
                let _ = fs::remove_file(saved);
                Err(Error::Died(format!("{cause}\nThe saved guest was removed: try again")))
            }
            outcome => outcome.map(|()| guest),
        }
    }

    /// To be called once the guest has its orders. One that must not see the host's timing has
    /// stood still so far, and goes on with all of them in its memory.
    pub fn release(&mut self) -> Result<()> {
        if let Some(_gate) = self.gate.take() {
            // A stopped QEMU reads nothing, so the plugin holds the CPU meanwhile.
            self.ask("cont")?;
            self.wait_until(&|| false, |guest| Ok(unread_bytes(&guest.control) == 0))?;
            // Once this is answered, QEMU has also passed on what it read.
            self.ask("query-status")?;
        }
        Ok(())
    }

    fn save(mut self, interrupted: Interrupted) -> Result<()> {
        let monitor = self.monitor()?;
        monitor.ask("migrate-set-parameters", json!({"max-bandwidth": 1u64 << 40}))?;
        monitor.ask("migrate", json!({"uri": format!("exec:cat >\"${SAVED_VARIABLE}\"")}))?;
        self.wait_until(interrupted, |guest| {
            let state = guest.ask("query-migrate")?;
            if state["status"] == "failed" {
                return Err(io::Error::other(format!("cannot save it: {}", state["error-desc"])));
            }
            Ok(state["status"] == "completed")
        })
    }

    fn monitor(&mut self) -> io::Result<&mut Monitor> {
        self.monitor.as_mut().ok_or(io::ErrorKind::UnexpectedEof.into())
    }

    fn ask(&mut self, command: &str) -> io::Result<serde_json::Value> {
        self.monitor()?.ask(command, json!({}))
    }

    fn wait_until(
        &mut self,
        interrupted: Interrupted,
        mut done: impl FnMut(&mut Self) -> io::Result<bool>,
    ) -> Result<()> {
        for _ in 0..BOOT_PATIENCE.as_millis() / TICK.as_millis() {
            match done(self) {
                Ok(true) => return Ok(()),
                Err(error) if error.kind() == io::ErrorKind::Other => return Err(error.into()),
                Ok(false) if interrupted() => return Err(Error::Interrupted),
                Ok(false) if !self.qemu.has_ended() => sleep(TICK),
                _ => return Err(self.autopsy()),
            }
        }
        Err(Error::Hung(BOOT_PATIENCE.as_secs()))
    }

    pub fn stop(&mut self) {
        self.qemu.stop();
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
        self.stop();
        let console = self.console();
        log::debug!("the guest's console:\n{console}");
        Error::Died(diagnose(&console))
    }
}

/// Of those that we have sent.
fn unread_bytes(socket: &UnixStream) -> libc::c_int {
    let mut count = 0;
    // SAFETY: the request writes one `int`.
    unsafe { libc::ioctl(socket.as_raw_fd(), libc::TIOCOUTQ, &mut count) };
    count
}

fn diagnose(console: &str) -> String {
    let after = |start: &str| console.lines().find_map(|line| Some(line.split_once(start)?.1));
    let last_words = || {
        let lines = console.lines().take_while(|line| !line.contains("Kernel panic"));
        let lines: Vec<&str> = lines.filter(|line| !line.contains("on signal 15")).collect();
        lines[lines.len().saturating_sub(4)..].join("\n")
    };
    let out_of_memory = ["Out of memory", "deadlocked on memory"].map(after);
    match (after("hmtt: error: "), after("Kernel panic - not syncing: ")) {
        _ if out_of_memory.iter().any(Option::is_some) => {
            "the guest ran out of memory: give it more with --memory".into()
        }
        (Some(error), _) => format!("in the guest: {error}"),
        (None, Some(panic)) if !panic.starts_with("Attempted to kill init") => {
            format!("the guest's kernel panicked: {panic}")
        }
        _ => format!("the guest ended too soon\n{}", last_words()).trim_end().into(),
    }
}
