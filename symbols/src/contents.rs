//! Opens and reads files that others may change at any time. None is mapped, since the daemon would
//! die of one that shrinks.

use std::fs::{File, Metadata};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::sync::Arc;

use hmtt_protocol::event::FileVersion;
use serde::{Deserialize, Serialize};

/// Tells a file from those that have lain at its path before or since.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Version {
    /// The low bits, since an overlay file system changes the others.
    pub inode: u32,
    pub size: u64,
    pub modified: (i64, i64),
}

impl From<&Metadata> for Version {
    fn from(file: &Metadata) -> Self {
        let modified = (file.mtime(), file.mtime_nsec());
        Self { inode: file.ino() as u32, size: file.size(), modified }
    }
}

impl Version {
    /// What holds on every machine that sees the file.
    pub fn stored(self) -> FileVersion {
        let modified_ns = self.modified.0.wrapping_mul(1_000_000_000).wrapping_add(self.modified.1);
        FileVersion { size: self.size, modified_ns }
    }
}

/// Looks before it opens, since opening a pipe blocks and opening a device acts on it.
pub fn open_regular(path: &Path, is_wanted: impl FnOnce(&Metadata) -> bool) -> Option<File> {
    let place = File::options().read(true).custom_flags(libc::O_PATH).open(path).ok()?;
    // The files of /proc pass for regular ones, but have no size.
    place.metadata().ok().filter(|it| it.is_file() && it.size() > 0 && is_wanted(it))?;
    File::open(format!("/proc/self/fd/{}", place.as_raw_fd())).ok()
}

#[derive(Clone)]
pub enum Contents {
    Copy(Arc<[u8]>),
    Open(Arc<File>),
}

impl From<File> for Contents {
    fn from(file: File) -> Self {
        Self::Open(Arc::new(file))
    }
}

impl Contents {
    pub fn reader(&self, position: u64) -> Reader<'_> {
        Reader { contents: self, position }
    }

    /// Fewer bytes where the file ends.
    pub fn read(&self, position: u64, size: u64) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(size.min(1 << 20) as usize);
        self.reader(position).take(size).read_to_end(&mut bytes).ok();
        bytes
    }
}

pub struct Reader<'a> {
    contents: &'a Contents,
    position: u64,
}

impl Read for Reader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = match self.contents {
            Contents::Copy(all) => all.get(self.position as usize..).unwrap_or(&[]).read(buffer),
            Contents::Open(file) => file.read_at(buffer, self.position),
        }?;
        self.position += count as u64;
        Ok(count)
    }
}

impl Seek for Reader<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let (base, distance) = match (to, self.contents) {
            (SeekFrom::Start(position), _) => (position, 0),
            (SeekFrom::Current(distance), _) => (self.position, distance),
            (SeekFrom::End(distance), Contents::Copy(all)) => (all.len() as u64, distance),
            (SeekFrom::End(distance), Contents::Open(file)) => (file.metadata()?.size(), distance),
        };
        self.position = base.checked_add_signed(distance).ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}
