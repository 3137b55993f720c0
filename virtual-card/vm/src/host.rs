//! What the guest needs of the host: a few programs, and a folder for what is kept between runs.

use std::env;
use std::fs::{self, File, TryLockError};
use std::io::{self, Read, Seek};
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::memfd::{MFdFlags, memfd_create};

use crate::error::{Error, Result, at, in_cache, not_installed};

const TICK: Duration = Duration::from_millis(50);

/// Says whether the user has asked us to stop.
pub type Interrupted<'a> = &'a dyn Fn() -> bool;

/// Looks in `sbin` too, which is not on an ordinary user's `PATH`. `package` is Debian's name.
pub(crate) fn program(name: &'static str, package: &'static str) -> Result<PathBuf> {
    env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .chain(["/usr/sbin".into(), "/sbin".into()])
        .map(|folder| folder.join(name))
        .find(|path| path.is_file())
        .ok_or_else(|| not_installed(name, package))
}

/// None if the folder cannot be listed.
pub(crate) fn names_in(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().into_string().ok()).collect()
}

/// The standard output of a command that must succeed.
pub(crate) fn output(command: &mut Command) -> Result<Vec<u8>> {
    let output = command.output().map_err(at(command.get_program()))?;
    if output.status.success() { Ok(output.stdout) } else { Err(failure(command, &output.stderr)) }
}

/// Runs a command that must succeed, and may take long.
pub(crate) fn run(command: &mut Command, interrupted: Interrupted) -> Result<()> {
    let mut messages = memory_file()?;
    command.stdout(memory_file()?).stderr(messages.try_clone()?);
    let mut child = command.spawn().map_err(at(command.get_program()))?;
    loop {
        match child.try_wait()? {
            _ if interrupted() => {
                child.kill().and_then(|()| child.wait())?;
                return Err(Error::Interrupted);
            }
            None => sleep(TICK),
            Some(status) if status.success() => return Ok(()),
            Some(_) => {
                let mut text = Vec::new();
                messages.rewind().and_then(|()| messages.read_to_end(&mut text))?;
                return Err(failure(command, &text));
            }
        }
    }
}

fn failure(command: &Command, messages: &[u8]) -> Error {
    let output = String::from_utf8_lossy(messages).trim().into();
    Error::Tool { command: command.get_program().display().to_string(), output }
}

/// Tells a file from what it was before a change.
pub(crate) fn version_of(path: &Path) -> Result<String> {
    let facts = fs::metadata(path)
        .and_then(|file| Ok((file.len(), file.modified()?, fs::canonicalize(path).ok())));
    Ok(format!("{:?}", facts.map_err(at(path))?))
}

pub(crate) fn memory_file() -> io::Result<File> {
    Ok(memfd_create("hmtt", MFdFlags::MFD_CLOEXEC)?.into())
}

/// In memory, and ready to be read.
pub(crate) fn file_of(bytes: &[u8]) -> io::Result<File> {
    let file = memory_file()?;
    file.write_all_at(bytes, 0)?;
    Ok(file)
}

pub(crate) fn cache_path(name: &str) -> Result<PathBuf> {
    let home = || Some(env::home_dir()?.join(".cache"));
    let base = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|base| base.is_absolute());
    Ok(base.or_else(home).ok_or(Error::NoCacheFolder)?.join("hmtt").join(name))
}

pub fn cache_folder(name: &str) -> Result<PathBuf> {
    let folder = cache_path(name)?;
    fs::create_dir_all(&folder).map_err(in_cache(&folder))?;
    Ok(folder)
}

/// Keeps other runs from filling `folder` until the result is dropped.
pub(crate) fn lock(folder: &Path, interrupted: Interrupted) -> Result<File> {
    let file = File::open(folder).map_err(in_cache(folder))?;
    let mut has_waited = false;
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::Error(cause)) => return Err(in_cache(folder)(cause)),
            Err(TryLockError::WouldBlock) if interrupted() => return Err(Error::Interrupted),
            Err(TryLockError::WouldBlock) => {
                if !std::mem::replace(&mut has_waited, true) {
                    log::info!("waiting for another hmtt, which is filling {}", folder.display());
                }
                sleep(TICK);
            }
        }
    }
}

pub(crate) fn is_readable(source: &impl AsFd) -> bool {
    poll(&mut [PollFd::new(source.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO) == Ok(1)
}
