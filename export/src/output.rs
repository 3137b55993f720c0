//! Files that get their name only once they are complete.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use hmtt_capture::Manifest;
use tempfile::TempDir;

use crate::{Error, Result, Stream};

const BUFFER_SIZE: usize = 1 << 16;

/// An earlier export may be replaced; a capture may not.
pub fn check(path: &Path) -> Result<()> {
    let Ok(real) = path.canonicalize() else { return Ok(()) };
    let named_classic = real.file_name().is_some_and(|name| {
        let name = name.to_string_lossy().to_lowercase();
        name.split('.').skip(1).any(|extension| ["trace", "kt"].contains(&extension))
    });
    if real.is_dir() {
        Err(Error::Directory(path.into()))
    } else if real.is_file()
        && (named_classic || real.ancestors().skip(1).take(2).any(Manifest::exists_in))
    {
        Err(Error::WouldOverwrite(path.into()))
    } else {
        Ok(())
    }
}

pub fn stream<T>(path: Option<&Path>, write: impl FnOnce(&mut Stream) -> Result<T>) -> Result<T> {
    let Some(path) = path else { return buffered(io::stdout(), write) };
    let into = |file: &Path| buffered(File::create(file)?, write);
    // A pipe or a device must be written to, not replaced.
    let written = if path.metadata().is_ok_and(|found| !found.is_file()) {
        into(path)
    } else {
        let real = path.canonicalize().unwrap_or(path.into());
        Draft::beside(&real).and_then(|draft| {
            let result = into(&draft.path("part"))?;
            draft.publish("part", &real).map(|()| result)
        })
    };
    written.map_err(|error| match error {
        Error::Write(cause) => Error::File(path.into(), cause),
        Error::Parquet(cause) => Error::File(path.into(), io::Error::other(cause)),
        other => other,
    })
}

fn buffered<T>(out: impl Write + Send, write: impl FnOnce(&mut Stream) -> Result<T>) -> Result<T> {
    let mut out = BufWriter::with_capacity(BUFFER_SIZE, out);
    let result = write(&mut out)?;
    out.flush()?;
    Ok(result)
}

/// A hidden folder, removed with whatever was not published. Even after a kill, no pattern such as
/// `*.parquet` finds what is in it.
pub struct Draft(TempDir);

impl Draft {
    pub fn beside(path: &Path) -> Result<Self> {
        let folder = path.parent().unwrap_or(Path::new("."));
        let draft = tempfile::Builder::new().prefix(".unfinished-export-").tempdir_in(folder);
        // The cause without the name of a folder that the user never chose.
        draft.map(Self).map_err(|cause| Error::File(path.into(), cause.kind().into()))
    }

    pub fn path(&self, extension: &str) -> PathBuf {
        self.0.path().join("unfinished").with_extension(extension)
    }

    pub fn publish(&self, extension: &str, path: &Path) -> Result<()> {
        let draft = self.path(extension);
        let synced = File::open(&draft).and_then(|file| file.sync_all());
        synced
            .and_then(|()| fs::rename(draft, path))
            .map_err(|cause| Error::File(path.into(), cause))
    }
}
