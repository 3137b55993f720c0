//! Why a file is not written, or cannot be read.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::unistd::{Uid, User};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0} is a directory: give the name of a file")]
    Directory(PathBuf),
    #[error("{0} is an input of this command: choose another name for the output")]
    Input(PathBuf),
    #[error("{0} is the name of a capture's own file: choose another")]
    InCapture(PathBuf),
    #[error("{0} exists and may be part of a capture: remove it, or choose another name")]
    Trace(PathBuf),
    #[error("{0} exists: remove it, or choose another name")]
    Exists(PathBuf),
    #[error("{0} exists and is not an empty directory; choose another name, or remove it")]
    Occupied(PathBuf),
    #[error("cannot write {0}")]
    Write(PathBuf, #[source] io::Error),
}

impl Error {
    pub fn write(path: &Path, cause: io::Error) -> Self {
        Self::Write(path.into(), explain(path, cause))
    }
}

/// Adds to a refused permission whose the file is, or the folder that hides it.
pub fn explain(path: &Path, cause: io::Error) -> io::Error {
    if cause.raw_os_error() != Some(nix::libc::EACCES) {
        return cause;
    }
    let places = path.ancestors().map(|place| if place == "" { Path::new(".") } else { place });
    let mut visible = places.filter_map(|place| Some((place, place.metadata().ok()?)));
    let Some((place, found)) = visible.next() else { return cause };
    let (uid, mode) = (Uid::from_raw(found.uid()), found.mode() & 0o7777);
    let owner = User::from_uid(uid).ok().flatten().map_or(format!("user {uid}"), |user| user.name);
    let remedy = match uid == Uid::effective() {
        true => "`chmod` changes that",
        false => "run this as that user, or have the owner changed with `chown -R`",
    };
    let place = place.display();
    let text =
        format!("Permission denied: {place} belongs to {owner}, with mode {mode:o}; {remedy}");
    io::Error::new(cause.kind(), text)
}
