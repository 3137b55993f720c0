//! Open files and folders.

use std::io::IoSlice;
use std::os::fd::OwnedFd;
use std::path::PathBuf;

use rustix::fs::{self, Dir, FallocateFlags, Mode, OFlags, SeekFrom};
use rustix::io::{Errno, ReadWriteFlags, Result, pread, pwritev2};
use zerocopy::IntoBytes;

use super::attributes::clear_set_id;
use super::state::{Handle, Reply, Server, done, reply};
use crate::files::Unwritten;
use crate::files::fuse::{FolderEntry, Transfer};
use crate::files::nodes::{path_to, status};

/// Opening a file does not empty its page cache.
const KEEP_CACHE: u64 = 1 << 1;

/// All other flags are the business of the guest's kernel.
pub fn access_of(flags: u32) -> OFlags {
    OFlags::from_bits_retain(flags) & OFlags::ACCMODE | OFlags::CLOEXEC
}

fn name_of(file: &OwnedFd) -> PathBuf {
    std::fs::read_link(path_to(file)).unwrap_or_default()
}

impl Server {
    pub(super) fn open(&mut self, node: u64, flags: u32) -> Reply {
        self.nodes.confirm_name(node)?;
        let (held, access) = (self.nodes.get(node)?, access_of(flags));
        self.add_handle(fs::open(path_to(&held), access, Mode::empty())?, access)
    }

    pub(super) fn add_handle(&mut self, file: OwnedFd, access: OFlags) -> Reply {
        let can_write_through_mapping = access.contains(OFlags::RDWR);
        self.last_handle += 1;
        let handle = Handle { file, can_write_through_mapping, listing: Vec::new() };
        self.handles.insert(self.last_handle, handle);
        reply([self.last_handle, KEEP_CACHE])
    }

    pub(super) fn file(&self, handle: u64) -> Result<&OwnedFd> {
        Ok(&self.handles.get(&handle).ok_or(Errno::BADF)?.file)
    }

    pub(super) fn read(&self, wanted: &Transfer) -> Reply {
        let (file, mut bytes) = (self.file(wanted.handle)?, vec![0; wanted.size as usize]);
        let mut filled = 0;
        // The guest takes a short read for the file's end.
        while let count @ 1.. = pread(file, &mut bytes[filled..], wanted.offset + filled as u64)? {
            filled += count;
        }
        bytes.truncate(filled);
        Ok(bytes)
    }

    pub(super) fn write(&mut self, wanted: &Transfer, bytes: &[u8]) -> Reply {
        let file = self.file(wanted.handle)?;
        if wanted.flags & Transfer::CLEAR_SET_ID != 0 {
            // Only its owner may, and for others the host's kernel does it.
            let _ = clear_set_id(file);
        }
        let is_from_mapping = wanted.flags & Transfer::FROM_CACHE != 0;
        // The file's end may be further on than the guest thinks, if the host appends too.
        let appends = wanted.open_flags & OFlags::APPEND.bits() != 0 && !is_from_mapping;
        let flags = if appends { ReadWriteFlags::APPEND } else { ReadWriteFlags::empty() };
        let mut written = 0;
        while written < bytes.len() {
            let offset = wanted.offset + written as u64;
            match pwritev2(file, &[IoSlice::new(&bytes[written..])], offset, flags) {
                Ok(count) => written += count,
                Err(cause) if is_from_mapping => {
                    self.failed.entry(name_of(file)).or_insert(cause);
                    return Err(cause);
                }
                Err(cause) if written == 0 => return Err(cause),
                Err(_) => break,
            }
        }
        reply(written as u64)
    }

    pub(super) fn list(&mut self, wanted: &Transfer) -> Reply {
        let handle = self.handles.get_mut(&wanted.handle).ok_or(Errno::BADF)?;
        if wanted.offset == 0 || handle.listing.is_empty() {
            // Opening it anew would need the right to search it.
            let mut entries = Dir::new(rustix::io::fcntl_dupfd_cloexec(&handle.file, 0)?)?;
            entries.rewind();
            handle.listing = entries.collect::<Result<_>>()?;
        }
        let inode_offset = self.nodes.inode_offset(&status(&handle.file)?);
        let mut bytes = Vec::new();
        for (index, entry) in handle.listing.iter().enumerate().skip(wanted.offset as usize) {
            let name = entry.file_name().to_bytes();
            let head = FolderEntry {
                inode: entry.ino().wrapping_add(inode_offset),
                next_offset: index as u64 + 1,
                name_length: name.len() as u32,
                kind: match entry.file_type() {
                    fs::FileType::Unknown => libc::DT_UNKNOWN.into(),
                    known => known.as_raw_mode() >> 12,
                },
            };
            let end = (bytes.len() + size_of_val(&head) + name.len()).next_multiple_of(8);
            if end > wanted.size as usize {
                break;
            }
            bytes.extend_from_slice(head.as_bytes());
            bytes.extend_from_slice(name);
            bytes.resize(end, 0);
        }
        Ok(bytes)
    }

    pub(super) fn allocate(&self, [handle, offset, length]: [u64; 3], mode: u32) -> Reply {
        let mode = FallocateFlags::from_bits_retain(mode);
        fs::fallocate(self.file(handle)?, mode, offset, length).map(done)
    }

    /// The guest asks only where data and holes begin.
    pub(super) fn seek(&self, [handle, offset]: [u64; 2], whence: i32) -> Reply {
        let to = if whence == libc::SEEK_DATA { SeekFrom::Data } else { SeekFrom::Hole };
        reply(fs::seek(self.file(handle)?, to(offset))?)
    }

    pub(super) fn sync(&self, handle: u64) -> Reply {
        fs::fsync(self.file(handle)?).map(done)
    }

    pub(super) fn close(&mut self, handle: u64) -> Reply {
        let Handle { file, .. } = self.handles.remove(&handle).ok_or(Errno::BADF)?;
        let name = name_of(&file);
        // A network file system may tell of a failed write only now, and the program does not wait.
        if let Err(cause) = nix::unistd::close(file) {
            self.failed.entry(name).or_insert(Errno::from_raw_os_error(cause as i32));
        }
        Ok(Vec::new())
    }

    pub fn unwritten(self) -> Unwritten {
        let open = self.handles.values().filter(|handle| handle.can_write_through_mapping);
        let named = open.filter(|open| status(&open.file).is_ok_and(|file| file.stx_nlink > 0));
        let mut still_open: Vec<_> = named.map(|handle| name_of(&handle.file)).collect();
        still_open.sort();
        still_open.dedup();
        let failed = self.failed.into_iter().map(|(name, cause)| (name, cause.into())).collect();
        Unwritten { failed, still_open }
    }
}
