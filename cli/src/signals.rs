//! Signals that would end the command in the middle of a file, and those that it was told to ignore.

use std::process::{Child, ExitStatus};
use std::{io, thread};

use hmtt_vm::Interrupts;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGPIPE, SIGQUIT, SIGTERM, SIGXFSZ};
use signal_hook::iterator::exfiltrator::WithRawSiginfo;
use signal_hook::iterator::{Signals, SignalsInfo};
use signal_hook::low_level::emulate_default_handler;

/// Makes a write past `ulimit -f` fail as on a full disk. A handler does that as well as ignoring
/// the signal would, and no program that we start inherits it.
pub fn survive_file_size_limit() -> io::Result<()> {
    if !is_ignored(SIGXFSZ) {
        signal_hook::flag::register(SIGXFSZ, Default::default())?;
    }
    Ok(())
}

/// Ctrl-C and its kin still end the command at once, but remove its unfinished files first.
pub fn tidy_up_on_interrupt() -> io::Result<()> {
    let mut signals = Signals::new(ending())?;
    thread::Builder::new().name("hmtt-signals".into()).spawn(move || {
        signals.forever().try_for_each(|it| hmtt_files::abandon(|| emulate_default_handler(it)))
    })?;
    Ok(())
}

/// Ctrl-C and its kin are only noted, for a command that must wind a guest down.
pub fn catch_interrupts() -> io::Result<Interrupts> {
    let interrupts = Interrupts::default();
    for signal in ending() {
        signal_hook::flag::register_usize(signal, interrupts.flag(), signal as usize)?;
    }
    Ok(interrupts)
}

/// Whether a signal ends a child is for the child to decide, so it is only passed on.
pub struct Relay(SignalsInfo<WithRawSiginfo>);

impl Relay {
    /// Before the child is started.
    pub fn new() -> io::Result<Self> {
        SignalsInfo::new(ending().chain([SIGCHLD])).map(Self)
    }

    pub fn wait_for(&mut self, mut child: Child) -> io::Result<ExitStatus> {
        loop {
            if let Some(status) = child.try_wait()? {
                return Ok(status);
            }
            for signal in self.0.wait() {
                // The terminal sends its keys' signals to the child too.
                let is_key = signal.si_code == libc::SI_KERNEL && signal.si_signo != SIGHUP;
                if signal.si_signo != SIGCHLD && !is_key {
                    kill(Pid::from_raw(child.id() as i32), Signal::try_from(signal.si_signo)?)?;
                }
            }
        }
    }
}

/// Those of Ctrl-C and its kin that would end this process.
fn ending() -> impl Iterator<Item = i32> {
    [SIGHUP, SIGINT, SIGQUIT, SIGTERM].into_iter().filter(|it| !is_ignored(*it))
}

/// Those that a program would inherit as ignored. Rust has ignored SIGPIPE before `main`, so the
/// user's setting for it is not known.
pub fn ignored() -> impl Iterator<Item = i32> {
    let all = (1..=libc::SIGSYS).chain(libc::SIGRTMIN()..=libc::SIGRTMAX());
    all.filter(|it| *it != SIGPIPE && is_ignored(*it))
}

/// As by `nohup`, or by a shell for a command in the background.
fn is_ignored(signal: i32) -> bool {
    // SAFETY: all zeros are a valid action, and without a new one the call only reads.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &raw mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}
