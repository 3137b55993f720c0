//! What the guest needs of the host: a few programs, and a folder for what is kept between runs.

use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use super::error::{Error, Result, at};

/// Looks in `sbin` too, which is not on an ordinary user's `PATH`.
pub(super) fn program(name: &'static str, package: &'static str) -> Result<PathBuf> {
    env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .chain(["/usr/sbin".into(), "/sbin".into()])
        .map(|folder| folder.join(name))
        .find(|path| path.is_file())
        .ok_or(Error::NotInstalled { what: name, package })
}

/// The standard output of a command that must succeed.
pub(super) fn output(command: &mut Command) -> Result<String> {
    let output = command.output().map_err(at(command.get_program()))?;
    if !output.status.success() {
        let output = String::from_utf8_lossy(&output.stderr).trim().into();
        return Err(Error::Tool { command: command.get_program().display().to_string(), output });
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

pub(super) fn cache_folder(name: &str) -> Result<PathBuf> {
    let home = || Some(env::home_dir()?.join(".cache"));
    let base = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|base| base.is_absolute());
    let folder = base.or_else(home).ok_or(Error::NoCacheFolder)?.join("hmtt").join(name);
    fs::create_dir_all(&folder).map_err(at(&folder))?;
    Ok(folder)
}

/// Keeps other runs from filling `folder` until the result is dropped.
pub(super) fn lock(folder: &Path) -> Result<File> {
    let file = File::open(folder).map_err(at(folder))?;
    file.lock().map_err(at(folder))?;
    Ok(file)
}
