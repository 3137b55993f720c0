//! A folder that is filled with files, and goes with them unless it is kept.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use crate::unfinished::{Kind, Unfinished};
use crate::{Error, traces};

pub struct Folder(Unfinished);

impl Folder {
    /// Refuses a path that is in use: a folder may be there only if it is empty.
    pub fn check(path: &Path) -> Result<(), Error> {
        check_name(path)?;
        match fs::read_dir(path).map(|mut entries| entries.next()) {
            Ok(None) => Ok(()),
            Ok(Some(_)) => Err(Error::Occupied(path.into())),
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(()),
            Err(_) if path.is_file() => Err(Error::Occupied(path.into())),
            Err(cause) => Err(Error::write(path, cause)),
        }
    }

    /// The umask narrows `mode`. An empty folder that was there is left empty after a failure.
    pub fn create(path: &Path, mode: u32) -> Result<Self, Error> {
        Self::check(path)?;
        let kind = if path.is_dir() { Kind::Contents } else { Kind::Folder };
        let make = || DirBuilder::new().recursive(true).mode(mode).create(path);
        let begun = Unfinished::begin(kind, || Ok((make()?, path.into())));
        Ok(Self(begun.map_err(|cause| Error::write(path, cause))?.1))
    }

    /// Makes a folder for files that stand alone, unless it is there. It is never removed.
    pub fn ensure(path: &Path, mode: u32) -> Result<(), Error> {
        check_name(path)?;
        let made = DirBuilder::new().recursive(true).mode(mode).create(path);
        made.map_err(|cause| Error::write(path, cause))
    }

    /// One with a new name.
    pub fn temporary(parent: &Path, prefix: &str, mode: u32) -> io::Result<Self> {
        let make = |path: &Path| DirBuilder::new().mode(mode).create(path);
        let begun = Unfinished::begin(Kind::Folder, || {
            Ok(tempfile::Builder::new().prefix(prefix).make_in(parent, make)?.keep()?)
        });
        Ok(Self(begun?.1))
    }

    pub fn path(&self) -> &Path {
        &self.0.path
    }

    pub fn keep(self) {
        self.0.keep();
    }
}

/// The folders above count too, since those that are missing get made.
fn check_name(path: &Path) -> Result<(), Error> {
    let taken = path.ancestors().find(|place| traces::belongs_to_capture(place));
    taken.map_or(Ok(()), |place| Err(Error::InCapture(place.into())))
}
