//! FUSE's requests and answers as they lie in memory, in version 7.37 (Linux 6.1).

use std::ffi::CStr;

use rustix::io::{Errno, Result};
use zerocopy::{FromBytes, Immutable, IntoBytes};

pub const VERSION: (u32, u32) = (7, 37);
pub const ROOT: u64 = 1;

pub mod op {
    pub const LOOKUP: u32 = 1;
    pub const FORGET: u32 = 2;
    pub const GETATTR: u32 = 3;
    pub const SETATTR: u32 = 4;
    pub const READLINK: u32 = 5;
    pub const SYMLINK: u32 = 6;
    pub const MKNOD: u32 = 8;
    pub const MKDIR: u32 = 9;
    pub const UNLINK: u32 = 10;
    pub const RMDIR: u32 = 11;
    pub const RENAME: u32 = 12;
    pub const LINK: u32 = 13;
    pub const OPEN: u32 = 14;
    pub const READ: u32 = 15;
    pub const WRITE: u32 = 16;
    pub const STATFS: u32 = 17;
    pub const RELEASE: u32 = 18;
    pub const FSYNC: u32 = 20;
    pub const SETXATTR: u32 = 21;
    pub const GETXATTR: u32 = 22;
    pub const LISTXATTR: u32 = 23;
    pub const REMOVEXATTR: u32 = 24;
    pub const INIT: u32 = 26;
    pub const OPENDIR: u32 = 27;
    pub const READDIR: u32 = 28;
    pub const RELEASEDIR: u32 = 29;
    pub const FSYNCDIR: u32 = 30;
    pub const CREATE: u32 = 35;
    pub const IOCTL: u32 = 39;
    pub const FALLOCATE: u32 = 43;
    pub const RENAME2: u32 = 45;
    pub const LSEEK: u32 = 46;
    pub const SYNCFS: u32 = 50;
    pub const TMPFILE: u32 = 51;
}

/// For [`Settings::flags`].
pub mod feature {
    pub const ASYNC_READ: u32 = 1;
    pub const BIG_WRITES: u32 = 1 << 5;
    pub const ASYNC_DIRECT_IO: u32 = 1 << 15;
    pub const MAX_PAGES: u32 = 1 << 22;
    pub const CACHE_SYMLINKS: u32 = 1 << 23;
    /// The server clears set-id bits, which spares the guest a question before each write.
    pub const CLEAR_SET_ID: u32 = 1 << 28;
}

/// For [`Change::fields`].
pub mod change {
    pub const MODE: u32 = 1;
    pub const UID: u32 = 1 << 1;
    pub const GID: u32 = 1 << 2;
    pub const SIZE: u32 = 1 << 3;
    pub const ATIME: u32 = 1 << 4;
    pub const MTIME: u32 = 1 << 5;
    pub const HANDLE: u32 = 1 << 6;
    pub const ATIME_NOW: u32 = 1 << 7;
    pub const MTIME_NOW: u32 = 1 << 8;
    pub const CLEAR_SET_ID: u32 = 1 << 11;
}

/// What follows a request's header.
pub struct Arguments<'a>(pub &'a [u8]);

impl<'a> Arguments<'a> {
    pub fn take<T: FromBytes>(&mut self) -> Result<T> {
        let (value, rest) = T::read_from_prefix(self.0).map_err(|_| Errno::INVAL)?;
        self.0 = rest;
        Ok(value)
    }

    pub fn text(&mut self) -> Result<&'a CStr> {
        let text = CStr::from_bytes_until_nul(self.0).map_err(|_| Errno::INVAL)?;
        self.0 = &self.0[text.count_bytes() + 1..];
        Ok(text)
    }
}

#[derive(FromBytes)]
#[repr(C)]
pub struct Request {
    _length: u32,
    pub op: u32,
    pub id: u64,
    pub node: u64,
    pub uid: u32,
    pub gid: u32,
    _pid_and_padding: [u32; 2],
}

#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub struct Answer {
    pub length: u32,
    pub negated_errno: i32,
    pub id: u64,
}

#[derive(Default, IntoBytes, Immutable)]
#[repr(C)]
pub struct Settings {
    pub major: u32,
    pub minor: u32,
    pub max_readahead: u32,
    pub flags: u32,
    pub max_background: u16,
    pub congestion_threshold: u16,
    pub max_write: u32,
    pub time_granularity: u32,
    pub max_pages: u16,
    pub unused: [u16; 17],
}

/// Times are those of access, modification and change.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub struct Attributes {
    pub inode: u64,
    pub size: u64,
    pub blocks: u64,
    pub seconds: [i64; 3],
    pub nanoseconds: [u32; 3],
    pub mode: u32,
    pub links: u32,
    pub uid: u32,
    pub gid: u32,
    pub device: u32,
    pub block_size: u32,
    pub flags: u32,
}

#[derive(FromBytes)]
#[repr(C)]
pub struct Change {
    pub fields: u32,
    _padding: u32,
    pub handle: u64,
    pub size: u64,
    _lock_owner: u64,
    pub seconds: [i64; 3],
    pub nanoseconds: [u32; 3],
    pub mode: u32,
    _unused: u32,
    pub uid: u32,
    pub gid: u32,
}

/// A read or a write, of a file or a folder.
#[derive(FromBytes)]
#[repr(C)]
pub struct Transfer {
    pub handle: u64,
    pub offset: u64,
    pub size: u32,
    pub flags: u32,
    _lock_owner: u64,
    pub open_flags: u32,
    _padding: u32,
}

impl Transfer {
    /// The kernel writes back pages of a shared mapping.
    pub const FROM_CACHE: u32 = 1;
    pub const CLEAR_SET_ID: u32 = 1 << 2;
}

/// The name follows, padded to eight bytes.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub struct FolderEntry {
    pub inode: u64,
    pub next_offset: u64,
    pub name_length: u32,
    pub kind: u32,
}

#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub struct Usage {
    pub blocks: u64,
    pub free_blocks: u64,
    pub available_blocks: u64,
    pub files: u64,
    pub free_files: u64,
    pub block_size: u32,
    pub max_name_length: u32,
    pub fragment_size: u32,
    pub unused: [u32; 7],
}
