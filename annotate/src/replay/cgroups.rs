//! The cgroup that each process is in.

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::compile::CgroupChange;
use crate::names::{CgroupId, ProcessId};

#[derive(Default, Serialize, Deserialize)]
struct Membership {
    cgroup: Option<CgroupId>,
    /// How many moves are under way.
    moves: i32,
}

/// A process stays here after its end, since its lines are still being written back.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Cgroups(FxHashMap<ProcessId, Membership>);

impl Cgroups {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// `None` also in the middle of a move.
    #[inline]
    pub fn of(&self, process: ProcessId) -> Option<CgroupId> {
        self.0.get(&process).filter(|membership| membership.moves == 0)?.cgroup
    }

    pub fn apply(&mut self, process: ProcessId, change: CgroupChange) {
        let membership = self.0.entry(process).or_default();
        match change {
            CgroupChange::Leave => membership.moves += 1,
            CgroupChange::Enter(cgroup) => {
                membership.moves -= 1;
                membership.cgroup = cgroup;
            }
            CgroupChange::Forget => _ = self.0.remove(&process),
        }
    }
}
