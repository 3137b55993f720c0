//! The files that the guest's kernel knows of, by the numbers that we gave them.
//!
//! Each is held by an `O_PATH` descriptor, and so outlives its name. The guest may know more files
//! than we can hold open, so those that have a name are let go now and then, and found again by it.

use std::collections::HashMap;
use std::ffi::{CStr, CString};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::PathBuf;
use std::sync::Arc;

use rustix::fs::{AtFlags, Mode, OFlags, Statx, StatxFlags, open, openat, statx};
use rustix::io::{Errno, Result};

use super::fuse::{Attributes, ROOT};

const HOLD: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

pub struct Nodes {
    nodes: HashMap<u64, Node>,
    numbers: HashMap<Identity, u64>,
    last_number: u64,
    /// The host's file systems, in the order in which they were met.
    devices: Vec<(u32, u32)>,
    /// Those that got a descriptor since the last were let go, and how many may.
    opened: Vec<u64>,
    budget: usize,
}

struct Node {
    identity: Identity,
    held: Option<Arc<OwnedFd>>,
    /// Its folder and name, if it has any that we know of.
    place: Option<(u64, CString)>,
    /// How often the guest was told of it. It counts them too, and gives them back.
    mentions: u64,
}

/// A folder that is mounted twice is two nodes, as the guest allows each folder one name.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Identity {
    mount: u64,
    device: (u32, u32),
    inode: u64,
    kind: u32,
}

impl Identity {
    fn of(status: &Statx) -> Self {
        Self {
            mount: status.stx_mnt_id,
            device: (status.stx_dev_major, status.stx_dev_minor),
            inode: status.stx_ino,
            kind: u32::from(status.stx_mode) & libc::S_IFMT,
        }
    }
}

pub fn status(file: impl AsFd) -> Result<Statx> {
    statx(file, c"", AtFlags::EMPTY_PATH, StatxFlags::BASIC_STATS | StatxFlags::MNT_ID)
}

/// For calls that refuse an `O_PATH` descriptor. It leads to the file itself, even to a symlink.
pub fn path_to(file: impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_fd().as_raw_fd()).into()
}

impl Nodes {
    pub fn new(budget: usize) -> Result<Self> {
        let (nodes, numbers, devices, opened) = Default::default();
        let mut all = Self { nodes, numbers, last_number: ROOT - 1, devices, opened, budget };
        all.mention(open("/", HOLD, Mode::empty())?, None)?;
        Ok(all)
    }

    pub fn get(&mut self, number: u64) -> Result<Arc<OwnedFd>> {
        let node = self.nodes.get_mut(&number).ok_or(Errno::STALE)?;
        if let Some(file) = &node.held {
            return Ok(Arc::clone(file));
        }
        // Taken out meanwhile, as the host's renames can make places form a circle.
        let (identity, (folder, name)) = (node.identity, node.place.take().ok_or(Errno::STALE)?);
        let found = self.open(folder, &name);
        let node = self.nodes.get_mut(&number).expect("opening forgets nothing");
        node.place = Some((folder, name));
        match found.and_then(|file| Ok((Identity::of(&status(&file)?), file))) {
            Ok((found, file)) if found == identity => {
                self.opened.push(number);
                Ok(node.held.insert(file.into()).clone())
            }
            Ok(_) | Err(Errno::NOENT) => Err(Errno::STALE),
            Err(cause) => Err(cause),
        }
    }

    fn open(&mut self, folder: u64, name: &CStr) -> Result<OwnedFd> {
        let folder = self.get(folder)?;
        if self.opened.len() > self.budget {
            for number in self.opened.drain(..) {
                if let Some(node @ Node { place: Some(_), .. }) = self.nodes.get_mut(&number) {
                    node.held = None;
                }
            }
        }
        let open = |flags| openat(&folder, name, HOLD | OFlags::NOFOLLOW | flags, Mode::empty());
        // Only who asks for a folder sets off an automount, as of a home on a cluster.
        match open(OFlags::DIRECTORY) {
            Err(Errno::NOTDIR) => open(OFlags::empty()),
            outcome => outcome,
        }
    }

    /// Fails once if the host has removed or replaced the file, which has the guest look again.
    pub fn confirm_name(&mut self, number: u64) -> Result<()> {
        let Some(Node { identity, place: Some(place), .. }) = self.nodes.get(&number) else {
            return Ok(());
        };
        let (identity, (folder, name)) = (*identity, place.clone());
        let held = self.get(number)?;
        match self.open(folder, &name).and_then(status).map(|found| Identity::of(&found)) {
            Ok(found) if found == identity => return Ok(()),
            Ok(_) | Err(Errno::NOENT | Errno::STALE) => {}
            // The way there may be closed to us, while the program holds the file.
            Err(_) => return Ok(()),
        }
        let node = self.nodes.get_mut(&number).expect("opening forgets nothing");
        node.held = Some(held);
        node.place = None;
        Err(Errno::STALE)
    }

    pub fn look_up(&mut self, folder: u64, name: &CStr) -> Result<u64> {
        let file = self.open(folder, name)?;
        self.mention(file, Some((folder, name.into())))
    }

    pub fn add_nameless(&mut self, file: impl AsFd) -> Result<u64> {
        self.mention(open(path_to(file), HOLD, Mode::empty())?, None)
    }

    fn mention(&mut self, file: OwnedFd, place: Option<(u64, CString)>) -> Result<u64> {
        let identity = Identity::of(&status(&file)?);
        let number = *self.numbers.entry(identity).or_insert_with(|| {
            self.last_number += 1;
            self.last_number
        });
        let mentions = self.nodes.get(&number).map_or(0, |node| node.mentions) + 1;
        self.nodes.insert(number, Node { identity, held: Some(file.into()), place, mentions });
        self.opened.push(number);
        Ok(number)
    }

    pub fn forget(&mut self, number: u64, mentions: u64) {
        let Some(node) = self.nodes.get_mut(&number) else { return };
        node.mentions = node.mentions.saturating_sub(mentions);
        if node.mentions == 0 {
            self.numbers.remove(&node.identity);
            self.nodes.remove(&number);
        }
    }

    /// To be called before this name is removed or replaced.
    pub fn keep_without_name(&mut self, folder: u64, name: &CStr) {
        let Ok(file) = self.open(folder, name) else { return };
        let known = status(&file).ok().and_then(|found| self.numbers.get(&Identity::of(&found)));
        if let Some(node) = known.and_then(|number| self.nodes.get_mut(number))
            && node.place.take_if(|place| (place.0, &*place.1) == (folder, name)).is_some()
        {
            node.held = Some(file.into());
        }
    }

    /// To be called once a file may have come to have this name.
    pub fn note_name(&mut self, folder: u64, name: &CStr) {
        let _ = self.look_up(folder, name).map(|number| self.forget(number, 1));
    }

    /// The guest sees one file system, so the numbers of the host's several must be kept apart.
    pub fn inode_offset(&mut self, status: &Statx) -> u64 {
        let device = (status.stx_dev_major, status.stx_dev_minor);
        let index = self.devices.iter().position(|&known| known == device).unwrap_or_else(|| {
            self.devices.push(device);
            self.devices.len() - 1
        });
        (index as u64) << 48
    }

    pub fn attributes(&mut self, number: u64) -> Result<Attributes> {
        let status = status(self.get(number)?)?;
        let times = [status.stx_atime, status.stx_mtime, status.stx_ctime];
        Ok(Attributes {
            inode: status.stx_ino.wrapping_add(self.inode_offset(&status)),
            size: status.stx_size,
            blocks: status.stx_blocks,
            seconds: times.map(|time| time.tv_sec),
            nanoseconds: times.map(|time| time.tv_nsec),
            mode: status.stx_mode.into(),
            links: status.stx_nlink,
            uid: status.stx_uid,
            gid: status.stx_gid,
            device: libc::makedev(status.stx_rdev_major, status.stx_rdev_minor) as u32,
            block_size: status.stx_blksize,
            flags: 0,
        })
    }
}
