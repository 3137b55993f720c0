//! The status with which a command ends that ran a program. The numbers are those of `env`.

use std::ffi::OsStr;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitCode, ExitStatus};

use hmtt_vm::Ending;
use nix::sys::resource::{Resource, setrlimit};

const OUR_FAILURE: u8 = 125;

/// Ends as the program did, by the same signal if it was one.
pub fn like(status: ExitStatus) -> ExitCode {
    if let Some(signal) = status.signal() {
        let _ = setrlimit(Resource::RLIMIT_CORE, 0, 0);
        // SAFETY: the default action needs no handler, and nothing of ours runs after.
        unsafe {
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
        }
    }
    ExitCode::from(status.code().map_or(OUR_FAILURE, |code| code as u8))
}

pub fn unstarted(program: &OsStr, cause: &io::Error) -> ExitCode {
    log::error!("cannot run {}: {cause}", program.display());
    ExitCode::from(if cause.kind() == io::ErrorKind::NotFound { 127 } else { 126 })
}

pub fn by_our_failure(error: anyhow::Error) -> ExitCode {
    log::error!("{error:#}");
    ExitCode::from(OUR_FAILURE)
}

pub fn as_in_guest(ending: Ending, program: &OsStr) -> ExitCode {
    match ending {
        Ending::Exited(status) => like(status),
        Ending::CannotStart(cause) => unstarted(program, &cause),
        Ending::LostWrites(files) => {
            files.iter().for_each(|lost| log::error!("{lost}"));
            ExitCode::from(OUR_FAILURE)
        }
    }
}
