//! The processes whose objects or locks are missing, and why.

use std::fmt;

use hmtt_protocol::event::Unfollowed;
use serde::{Deserialize, Serialize};

/// A build may start thousands of different programs. Past this many, they are only counted.
const MAX_GROUPS: usize = 1000;
const MAX_PIDS: usize = 8;

/// Processes of one name, that were missed for one cause.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UnfollowedGroup {
    pub name: String,
    pub cause: String,
    pub remedy: String,
    pub processes: u64,
    /// The first few.
    pub pids: Vec<u32>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct UnfollowedGroups(Vec<UnfollowedGroup>);

impl UnfollowedGroups {
    pub fn add(&mut self, pid: u32, Unfollowed { name, cause, remedy }: &Unfollowed) {
        let has_room = self.0.len() < MAX_GROUPS;
        match self.0.iter_mut().find(|group| group.name == *name && group.cause == *cause) {
            Some(group) => {
                group.processes += 1;
                group.pids.extend((group.pids.len() < MAX_PIDS).then_some(pid));
            }
            None if has_room => self.0.push(UnfollowedGroup {
                name: name.clone(),
                cause: cause.clone(),
                remedy: remedy.clone(),
                processes: 1,
                pids: vec![pid],
            }),
            None => {}
        }
    }

    pub fn groups(&self) -> &[UnfollowedGroup] {
        &self.0
    }
}

impl fmt::Display for UnfollowedGroup {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { name, cause, remedy, processes, pids } = self;
        write!(out, "{name} (pid {}", pids[0])?;
        if *processes > 1 {
            write!(out, " and {} more", processes - 1)?;
        }
        write!(out, ") was not fully followed: {cause}; {remedy}")
    }
}
