//! The QEMU process, which never outlives us.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::OnceLock;
use std::thread::sleep;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::host::{file_of, output, program};

/// A command line in the making, and the descriptors that it names.
pub(crate) struct Launch {
    pub command: Command,
    pub version: Version,
    inherited: Vec<OwnedFd>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Version {
    /// With the distribution's revision.
    pub text: String,
    pub number: (u32, u32),
    patch: u32,
}

impl Version {
    fn parse(banner: &str) -> Result<Self> {
        let text = banner.lines().next().unwrap_or_default().to_owned();
        let mut numbers = text.split([' ', '.']).filter_map(|word| word.parse().ok());
        match numbers.next().zip(numbers.next()) {
            Some(number) if number >= (7, 2) => {
                let patch = numbers.next().unwrap_or(0);
                Ok(Self { text, number, patch })
            }
            _ => Err(Error::QemuVersion(text)),
        }
    }

    /// From 10.1, `qemu_plugin_hwaddr_is_io` took a device for RAM, until commit f371388029c9.
    pub fn shows_stores_to_devices(&self) -> bool {
        match self.number {
            (10, 1..) => false,
            (11, 0) => self.patch >= 5,
            (11, 1) => self.patch >= 2,
            _ => true,
        }
    }
}

impl Launch {
    pub fn new() -> Result<Self> {
        static VERSION: OnceLock<Version> = OnceLock::new();
        let qemu = program("qemu-system-x86_64", "qemu-system-x86")?;
        let version = match VERSION.get() {
            Some(version) => version.clone(),
            None => {
                let banner = output(Command::new(&qemu).arg("--version"))?;
                let version = Version::parse(&String::from_utf8_lossy(&banner))?;
                VERSION.get_or_init(|| version).clone()
            }
        };
        Ok(Self { command: Command::new(qemu), version, inherited: Vec::new() })
    }

    pub fn option(&mut self, name: &str, value: impl AsRef<OsStr>) {
        self.command.arg(name).arg(value);
    }

    /// Returns the number that the descriptor will have in QEMU.
    pub fn pass(&mut self, descriptor: impl Into<OwnedFd>) -> RawFd {
        let descriptor = descriptor.into();
        let number = descriptor.as_raw_fd();
        self.inherited.push(descriptor);
        number
    }

    /// Returns the path at which QEMU will find `file`.
    pub fn pass_file(&mut self, file: File) -> String {
        format!("/proc/self/fd/{}", self.pass(file))
    }

    pub fn pass_bytes(&mut self, bytes: &[u8]) -> io::Result<String> {
        Ok(self.pass_file(file_of(bytes)?))
    }

    /// Our end of a new character device.
    pub fn socket(&mut self, id: &str) -> io::Result<UnixStream> {
        let (ours, theirs) = UnixStream::pair()?;
        let theirs = self.pass(theirs);
        self.option("-chardev", format!("socket,id={id},fd={theirs}"));
        Ok(ours)
    }

    /// Our end of a new monitor, which speaks QEMU's machine protocol.
    pub fn monitor(&mut self, id: &str) -> io::Result<UnixStream> {
        let socket = self.socket(id)?;
        self.option("-qmp", format!("chardev:{id}"));
        Ok(socket)
    }

    /// The calling thread must last as long as the guest, which dies with it.
    pub fn spawn(mut self, messages: File) -> io::Result<Qemu> {
        let inherited: Vec<RawFd> = self.inherited.iter().map(AsRawFd::as_raw_fd).collect();
        let prepare = move || {
            for &descriptor in &inherited {
                // SAFETY: clears the close-on-exec flag of a descriptor that `self` keeps open.
                unsafe { libc::fcntl(descriptor, libc::F_SETFD, 0) };
            }
            Ok(nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?)
        };
        // SAFETY: between fork and exec, `prepare` makes system calls and allocates nothing.
        unsafe { self.command.pre_exec(prepare) };
        // In a group of its own, so that Ctrl-C reaches us alone.
        self.command.process_group(0).stdin(Stdio::null());
        self.command.stdout(messages.try_clone()?).stderr(messages);
        log::debug!("{:?}", self.command);
        self.command.spawn().map(Qemu)
    }
}

pub(crate) struct Qemu(Child);

impl Qemu {
    pub fn has_ended(&mut self) -> bool {
        !matches!(self.0.try_wait(), Ok(None))
    }

    /// Asks first, which lets the plugin hand over its last records.
    pub fn stop(&mut self) {
        if !self.has_ended() {
            let _ = kill(Pid::from_raw(self.0.id() as i32), Signal::SIGTERM);
        }
        if self.wait(Duration::from_secs(10)).is_none() {
            log::debug!("QEMU does not end, and is killed");
            let _ = self.0.kill();
            let _ = self.0.wait();
        }
    }

    /// `None` if it still runs after that long.
    pub fn wait(&mut self, patience: Duration) -> Option<ExitStatus> {
        let start = Instant::now();
        while !self.has_ended() && start.elapsed() < patience {
            sleep(Duration::from_millis(5));
        }
        self.0.try_wait().ok()?
    }
}

impl Drop for Qemu {
    fn drop(&mut self) {
        self.stop();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_old_qemu_is_refused_by_name() {
        let new = Version::parse("QEMU emulator version 10.0.2 (Debian 1:10.0.2+ds-1)\nCopyright");
        assert_eq!(new.unwrap().number, (10, 0));
        let old = Version::parse("QEMU emulator version 6.2.0").unwrap_err().to_string();
        assert!(old.contains("6.2.0") && old.contains("7.2 or later"), "{old}");
    }
}
