//! Sizes, owners, modes, times and extended attributes.

use std::ffi::CStr;
use std::os::fd::AsFd;

use rustix::fs::{self, AtFlags, CWD, Gid, Mode, OFlags, Timespec, Timestamps, Uid, XattrFlags};
use rustix::io::Result;
use zerocopy::IntoBytes;

use super::state::{FOR_EVER, Reply, Server, done, reply};
use crate::files::fuse::{Change, Usage, change};
use crate::files::nodes::{path_to, status};

impl Server {
    pub(super) fn attributes(&mut self, node: u64) -> Reply {
        Ok([[FOR_EVER, 0].as_bytes(), self.nodes.attributes(node)?.as_bytes()].concat())
    }

    pub(super) fn change(&mut self, node: u64, wanted: &Change) -> Reply {
        let file = self.nodes.get(node)?;
        let (path, has) = (path_to(&file), |fields| wanted.fields & fields != 0);
        if has(change::UID | change::GID) {
            let owner = has(change::UID).then(|| Uid::from_raw(wanted.uid));
            fs::chown(&path, owner, has(change::GID).then(|| Gid::from_raw(wanted.gid)))?;
        }
        if has(change::MODE) {
            fs::chmod(&path, Mode::from(wanted.mode))?;
        }
        if has(change::SIZE) && has(change::HANDLE) {
            fs::ftruncate(self.file(wanted.handle)?, wanted.size)?;
        } else if has(change::SIZE) {
            let opened = fs::open(&path, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?;
            fs::ftruncate(opened, wanted.size)?;
        }
        if has(change::CLEAR_SET_ID) {
            clear_set_id(&file)?;
        }
        if has(change::ATIME | change::MTIME) {
            let time = |index: usize, field, now| match (has(field), has(now)) {
                (false, _) => Timespec { tv_sec: 0, tv_nsec: fs::UTIME_OMIT },
                (true, true) => Timespec { tv_sec: 0, tv_nsec: fs::UTIME_NOW },
                (true, false) => Timespec {
                    tv_sec: wanted.seconds[index],
                    tv_nsec: wanted.nanoseconds[index].into(),
                },
            };
            let times = Timestamps {
                last_access: time(0, change::ATIME, change::ATIME_NOW),
                last_modification: time(1, change::MTIME, change::MTIME_NOW),
            };
            fs::utimensat(CWD, &path, &times, AtFlags::empty())?;
        }
        self.attributes(node)
    }

    pub(super) fn usage(&mut self, node: u64) -> Reply {
        let host = fs::fstatvfs(self.nodes.get(node)?)?;
        reply(Usage {
            blocks: host.f_blocks,
            free_blocks: host.f_bfree,
            available_blocks: host.f_bavail,
            files: host.f_files,
            free_files: host.f_ffree,
            block_size: host.f_bsize as u32,
            max_name_length: host.f_namemax as u32,
            fragment_size: host.f_frsize as u32,
            unused: [0; 7],
        })
    }

    /// The value of `name`, or else all names. Given no room, only how much they need.
    pub(super) fn extended(
        &mut self,
        node: u64,
        [room, _]: [u32; 2],
        name: Option<&CStr>,
    ) -> Reply {
        let (file, mut bytes) = (self.nodes.get(node)?, vec![0; room as usize]);
        let size = match name {
            Some(name) => fs::getxattr(path_to(&file), name, &mut bytes[..]),
            None => fs::listxattr(path_to(&file), &mut bytes[..]),
        }?;
        bytes.truncate(size);
        if room == 0 { reply(size as u64) } else { Ok(bytes) }
    }

    pub(super) fn set_extended(
        &mut self,
        node: u64,
        [_size, flags]: [u32; 2],
        name: &CStr,
        value: &[u8],
    ) -> Reply {
        let file = self.nodes.get(node)?;
        fs::setxattr(path_to(&file), name, value, XattrFlags::from_bits_retain(flags)).map(done)
    }

    pub(super) fn remove_extended(&mut self, node: u64, name: &CStr) -> Reply {
        let file = self.nodes.get(node)?;
        fs::removexattr(path_to(&file), name).map(done)
    }
}

/// As the host's kernel does when a file is changed, unless root changes it.
pub fn clear_set_id(file: impl AsFd) -> Result<()> {
    let mode = Mode::from(u32::from(status(&file)?.stx_mode));
    let bits = if mode.contains(Mode::XGRP) { Mode::SUID | Mode::SGID } else { Mode::SUID };
    if mode.intersects(bits) { fs::chmod(path_to(&file), mode - bits) } else { Ok(()) }
}
