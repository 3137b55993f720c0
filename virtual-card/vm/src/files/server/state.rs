//! What the server holds for the guest, and the form of its replies.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::OwnedFd;
use std::path::PathBuf;

use rustix::fs::DirEntry;
use rustix::io::{Errno, Result};
use zerocopy::{Immutable, IntoBytes};

use crate::files::nodes::Nodes;

/// In seconds, for how long the guest may keep names and attributes.
pub const FOR_EVER: u64 = u32::MAX as u64;

pub struct Server {
    pub(super) nodes: Nodes,
    pub(super) handles: BTreeMap<u64, Handle>,
    pub(super) last_handle: u64,
    pub(super) failed: BTreeMap<PathBuf, Errno>,
}

pub struct Handle {
    pub file: OwnedFd,
    pub can_write_through_mapping: bool,
    /// A folder's entries, as they were when the guest read from its start.
    pub listing: Vec<DirEntry>,
}

pub type Reply = Result<Vec<u8>>;

pub fn reply(value: impl IntoBytes + Immutable) -> Reply {
    Ok(value.as_bytes().into())
}

pub fn done((): ()) -> Vec<u8> {
    Vec::new()
}

impl Server {
    /// Holds about `budget` descriptors besides those of the files that the guest has open.
    pub fn new(budget: usize) -> io::Result<Self> {
        Ok(Self {
            nodes: Nodes::new(budget)?,
            handles: BTreeMap::new(),
            last_handle: 0,
            failed: BTreeMap::new(),
        })
    }
}
