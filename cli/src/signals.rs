//! Signals that would end the command in the middle of a file, and those that it was told to ignore.

use std::{io, thread};

use hmtt_vm::Interrupts;
use signal_hook::consts::{SIGHUP, SIGINT, SIGPIPE, SIGQUIT, SIGTERM, SIGXFSZ};
use signal_hook::iterator::Signals;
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

/// Those of Ctrl-C and its kin that would end this process.
pub fn ending() -> impl Iterator<Item = i32> {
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
