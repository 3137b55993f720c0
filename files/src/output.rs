//! The one way to write a file that the user has named.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use nix::unistd::{AccessFlags, eaccess};
use tempfile::TempPath;

use crate::target::Target;
use crate::unfinished::{self, Kind, Unfinished};
use crate::{Error, explain};

/// Hidden, so that no pattern such as `*.parquet` finds what SIGKILL has left.
const DRAFT_PREFIX: &str = ".unfinished-";

/// Dropped without [`publish`](Self::publish), it leaves what was there. Open it before the work
/// begins, so that a wrong path wastes none.
pub struct Output {
    /// As the user gave it.
    path: PathBuf,
    file: File,
    /// `None` for what is written where it is: a pipe, a device, a descriptor or a log.
    draft: Option<Draft>,
}

impl Output {
    /// A file that takes the place, mode and owner of any earlier one. `inputs` are the files that
    /// the command reads.
    pub fn replace(path: &Path, inputs: &[PathBuf]) -> Result<Self, Error> {
        let target = Target::check(path, inputs)?;
        let open = || match &target.earlier {
            _ if target.is_stream() => Ok((target.open_in_place()?, None)),
            None => Draft::begin(&target.place, 0o666, true),
            Some(earlier) => {
                // A rename would not ask the file.
                eaccess(&target.place, AccessFlags::W_OK)?;
                let (file, draft) = Draft::begin(&target.place, 0o600, true)?;
                // Only root may give a file away, and some file systems have no owners or modes.
                _ = fchown(&file, Some(earlier.uid()), Some(earlier.gid()))
                    .or_else(|_| fchown(&file, None, Some(earlier.gid())));
                _ = file.set_permissions(Permissions::from_mode(earlier.mode() & 0o777));
                Ok((file, draft))
            }
        };
        Self::new(path, open())
    }

    /// A file that replaces none. The umask narrows `mode`.
    pub fn create(path: &Path, mode: u32) -> Result<Self, Error> {
        match Target::check(path, &[])? {
            Target { earlier: Some(_), .. } => Err(Error::Exists(path.into())),
            Target { place, .. } => Self::new(path, Draft::begin(&place, mode, false)),
        }
    }

    /// A log of lines, which grows as it is written.
    pub fn append(path: &Path, inputs: &[PathBuf]) -> Result<Self, Error> {
        let target = Target::check(path, inputs)?;
        let open = || {
            let mut file = target.open_in_place()?;
            // A full disk may have cut the last line, which must not spoil the next.
            if target.last_byte().is_some_and(|last| last != b'\n') {
                file.write_all(b"\n")?;
            }
            Ok((file, None))
        };
        Self::new(path, open())
    }

    fn new(path: &Path, opened: io::Result<(File, Option<Draft>)>) -> Result<Self, Error> {
        let (file, draft) = opened.map_err(|cause| Error::write(path, cause))?;
        Ok(Self { path: path.into(), file, draft })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Unlike those of the `Output`, its errors do not name the path.
    pub fn file(&self) -> &File {
        &self.file
    }

    /// Writes all that the file is to hold.
    pub fn holding(mut self, contents: impl AsRef<[u8]>) -> Result<Self, Error> {
        self.file.write_all(contents.as_ref()).map_err(|cause| Error::write(&self.path, cause))?;
        Ok(self)
    }

    pub fn publish(self) -> Result<(), Error> {
        Self::publish_all(vec![self])
    }

    /// For files that belong together. The first gets its name once all are on the disk, and no
    /// signal that can be caught comes between it and the last.
    pub fn publish_all(outputs: Vec<Self>) -> Result<(), Error> {
        let drafts = || outputs.iter().filter_map(|output| Some((output, output.draft.as_ref()?)));
        for (Self { path, file, .. }, _) in drafts() {
            file.sync_all().map_err(|cause| Error::write(path, cause))?;
        }
        unfinished::uninterrupted(|| {
            drafts().try_for_each(|(output, draft)| {
                draft.rename().map_err(|cause| Error::write(&output.path, cause))
            })
        })
    }
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.file.write(bytes);
        written.map_err(|cause| io::Error::new(cause.kind(), Error::write(&self.path, cause)))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A file beside the place where it belongs.
struct Draft {
    name: Unfinished,
    place: PathBuf,
    may_replace: bool,
}

impl Draft {
    fn begin(place: &Path, mode: u32, may_replace: bool) -> io::Result<(File, Option<Self>)> {
        let folder = place.parent().unwrap_or(place);
        let create =
            |name: &Path| File::options().write(true).create_new(true).mode(mode).open(name);
        let (file, name) = Unfinished::begin(Kind::File, || {
            let made = tempfile::Builder::new().prefix(DRAFT_PREFIX).make_in(folder, create);
            Ok(made.map_err(|cause| explain(folder, cause))?.keep()?)
        })?;
        Ok((file, Some(Self { name, place: place.into(), may_replace })))
    }

    fn rename(&self) -> io::Result<()> {
        match self.may_replace {
            true => fs::rename(&self.name.path, &self.place),
            false => Ok(TempPath::try_from_path(&self.name.path)?.persist_noclobber(&self.place)?),
        }
    }
}
