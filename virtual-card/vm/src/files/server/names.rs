//! Finds, makes, moves and removes the entries of folders.

use std::ffi::CStr;

use rustix::fs::{self, AtFlags, CWD, FileType, Gid, Mode, OFlags, RenameFlags, Uid};
use rustix::io::{Errno, Result};
use rustix::process::geteuid;
use zerocopy::IntoBytes;

use super::contents::access_of;
use super::state::{FOR_EVER, Reply, Server, done};
use crate::files::fuse::{Request, op};
use crate::files::nodes::{path_to, status};

type Place<'a> = (u64, &'a CStr);

impl Server {
    pub(super) fn look_up(&mut self, folder: u64, name: &CStr) -> Reply {
        let node = self.nodes.look_up(folder, name)?;
        self.entry(node)
    }

    fn entry(&mut self, node: u64) -> Reply {
        let (generation, nanoseconds) = (0, 0);
        let head = [node, generation, FOR_EVER, FOR_EVER, nanoseconds];
        Ok([head.as_bytes(), self.nodes.attributes(node)?.as_bytes()].concat())
    }

    pub(super) fn create(&mut self, request: &Request, how: [u32; 4], name: &CStr) -> Reply {
        let ([flags, mode, ..], folder) = (how, self.nodes.get(request.node)?);
        let (access, exclusive) =
            (access_of(flags), OFlags::from_bits_retain(flags) & OFlags::EXCL);
        let open = |name, flags| fs::openat(&folder, name, access | flags, Mode::from(mode));
        let (file, node) = if request.op == op::TMPFILE {
            let file = open(c".", OFlags::TMPFILE | exclusive)?;
            let node = self.nodes.add_nameless(&file)?;
            (file, node)
        } else {
            let file = match open(name, OFlags::CREATE | OFlags::EXCL) {
                // The host has just made it. This has the guest look again.
                Err(Errno::EXIST) if exclusive.is_empty() => Err(Errno::STALE),
                outcome => outcome,
            };
            (file?, self.nodes.look_up(request.node, name)?)
        };
        self.hand_over(request, node, mode)?;
        Ok([self.entry(node)?, self.add_handle(file, access)?].concat())
    }

    pub(super) fn make_folder(&mut self, request: &Request, how: [u32; 2], name: &CStr) -> Reply {
        let [mode, _umask] = how;
        fs::mkdirat(self.nodes.get(request.node)?, name, Mode::from(mode))?;
        self.made(request, name, mode)
    }

    pub(super) fn make_special(&mut self, request: &Request, how: [u32; 4], name: &CStr) -> Reply {
        let ([mode, device, ..], folder) = (how, self.nodes.get(request.node)?);
        fs::mknodat(folder, name, FileType::from_raw_mode(mode), Mode::from(mode), device.into())?;
        self.made(request, name, mode)
    }

    pub(super) fn make_symlink(&mut self, request: &Request, name: &CStr, target: &CStr) -> Reply {
        fs::symlinkat(target, self.nodes.get(request.node)?, name)?;
        self.made(request, name, 0)
    }

    fn made(&mut self, request: &Request, name: &CStr, mode: u32) -> Reply {
        let node = self.nodes.look_up(request.node, name)?;
        self.hand_over(request, node, mode)?;
        self.entry(node)
    }

    /// A new file is ours, and has our umask. It should have its maker's name and mode, if the
    /// host's file system has such things.
    fn hand_over(&mut self, maker: &Request, node: u64, mode: u32) -> Result<()> {
        let file = self.nodes.get(node)?;
        let made = status(&file)?;
        if geteuid().is_root() && (made.stx_uid, made.stx_gid) != (maker.uid, maker.gid) {
            let folder_mode = Mode::from(u32::from(status(self.nodes.get(maker.node)?)?.stx_mode));
            let group = (!folder_mode.contains(Mode::SGID)).then(|| Gid::from_raw(maker.gid));
            let _ = fs::chown(path_to(&file), Some(Uid::from_raw(maker.uid)), group);
        }
        let has = Mode::from(u32::from(status(&file)?.stx_mode));
        if !has.contains(Mode::from(mode)) {
            let _ = fs::chmod(path_to(&file), has | Mode::from(mode));
        }
        Ok(())
    }

    pub(super) fn link(&mut self, node: u64, folder: u64, name: &CStr) -> Reply {
        let (file, parent) = (self.nodes.get(node)?, self.nodes.get(folder)?);
        fs::linkat(CWD, path_to(&file), parent, name, AtFlags::SYMLINK_FOLLOW)?;
        self.look_up(folder, name)
    }

    pub(super) fn remove(&mut self, request: &Request, name: &CStr) -> Reply {
        let flags = if request.op == op::RMDIR { AtFlags::REMOVEDIR } else { AtFlags::empty() };
        self.nodes.keep_without_name(request.node, name);
        fs::unlinkat(self.nodes.get(request.node)?, name, flags)
            .inspect_err(|_| self.nodes.note_name(request.node, name))
            .map(done)
    }

    pub(super) fn rename(&mut self, from: Place, to: Place, flags: u32) -> Reply {
        let (old_folder, new_folder) = (self.nodes.get(from.0)?, self.nodes.get(to.0)?);
        self.nodes.keep_without_name(to.0, to.1);
        let flags = RenameFlags::from_bits_retain(flags);
        let outcome = fs::renameat_with(old_folder, from.1, new_folder, to.1, flags);
        // An exchange leaves a file at both.
        for (folder, name) in [from, to] {
            self.nodes.note_name(folder, name);
        }
        outcome.map(done)
    }

    pub(super) fn read_symlink(&mut self, node: u64) -> Reply {
        Ok(fs::readlinkat(self.nodes.get(node)?, c"", Vec::new())?.into_bytes())
    }
}
