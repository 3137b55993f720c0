//! What an output's path leads to, and whether that may be written.

use std::fs::{File, Metadata};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use nix::errno::Errno;

use crate::{Error, traces};

/// As many as the kernel follows.
const MOST_LINKS: usize = 40;

pub(crate) struct Target {
    /// Absolute, and free of symbolic links, unless it is a descriptor.
    pub place: PathBuf,
    pub earlier: Option<Metadata>,
}

impl Target {
    pub fn check(path: &Path, inputs: &[PathBuf]) -> Result<Self, Error> {
        // The kernel walks the path first, since it refuses some links that we could read.
        let earlier = match path.metadata() {
            Ok(found) => Some(found),
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => None,
            Err(cause) => return Err(Error::write(path, cause)),
        };
        let ends_in_slash = path.as_os_str().as_encoded_bytes().ends_with(b"/");
        if ends_in_slash || earlier.as_ref().is_some_and(Metadata::is_dir) {
            return Err(Error::Directory(path.into()));
        }
        let place = follow_links(path).map_err(|cause| Error::write(path, cause))?;
        let real = path.canonicalize().unwrap_or_else(|_| place.clone());
        let is_named = |test: fn(&Path) -> bool| test(path) || test(&real);
        if is_named(traces::belongs_to_capture) {
            return Err(Error::InCapture(path.into()));
        }
        if let Some(file) = earlier.as_ref().filter(|earlier| earlier.is_file()) {
            if inputs.iter().flat_map(|input| input.metadata()).any(|input| is_same(&input, file)) {
                return Err(Error::Input(path.into()));
            }
            // The shell has just made the empty file of `-o /dev/stdout > X.trace`.
            let is_classic = is_named(traces::is_named_classic) && file.len() > 0;
            if is_classic || traces::has_signature(path) {
                return Err(Error::Trace(path.into()));
            }
        }
        Ok(Self { place, earlier })
    }

    /// A pipe, a device or a descriptor must be written to, not replaced.
    pub fn is_stream(&self) -> bool {
        is_descriptor(&self.place) || self.earlier.as_ref().is_some_and(|found| !found.is_file())
    }

    pub fn open_in_place(&self) -> io::Result<File> {
        // Opened anew, a file would have a second position, and a socket cannot be opened at all.
        if let Some(earlier) = self.earlier.as_ref().filter(|_| is_descriptor(&self.place)) {
            for standard in [io::stdout().as_fd(), io::stderr().as_fd()] {
                let standard = File::from(standard.try_clone_to_owned()?);
                if is_same(earlier, &standard.metadata()?) {
                    return Ok(standard);
                }
            }
        }
        File::options().append(true).create(true).open(&self.place)
    }

    pub fn last_byte(&self) -> Option<u8> {
        let length = self.earlier.as_ref().filter(|earlier| earlier.is_file())?.len();
        let mut last = [0];
        File::open(&self.place).ok()?.read_exact_at(&mut last, length.checked_sub(1)?).ok()?;
        Some(last[0])
    }
}

fn is_same(one: &Metadata, other: &Metadata) -> bool {
    (one.dev(), one.ino()) == (other.dev(), other.ino())
}

/// Where `/dev/stdout` and `/dev/fd/N` lead. The shell has chosen what becomes of such a file.
fn is_descriptor(place: &Path) -> bool {
    place.starts_with("/proc")
}

/// Unlike `canonicalize`, allows that the last name does not exist, and stops at a descriptor.
fn follow_links(path: &Path) -> io::Result<PathBuf> {
    let mut place = std::path::absolute(path)?;
    for _ in 0..MOST_LINKS {
        let (folder, name) = place.parent().zip(place.file_name()).ok_or(Errno::ENOENT)?;
        place = folder.canonicalize()?.join(name);
        match place.read_link() {
            Ok(next) if !is_descriptor(&place) => place = place.with_file_name("").join(next),
            _ => return Ok(place),
        }
    }
    Err(Errno::ELOOP.into())
}
