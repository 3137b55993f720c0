//! The threads that events have named, and that have not ended yet.

use hmtt_protocol::event::{Event, KernelEvent};
use hmtt_protocol::{Nanos, SpaceId};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::stamp::Stamp;

#[derive(Default)]
pub struct Threads {
    by_tid: FxHashMap<u32, Thread>,
    by_space: FxHashMap<u32, FxHashSet<u32>>,
}

struct Thread {
    space: u32,
    pid: u32,
    since: Nanos,
}

impl Threads {
    /// The stamp's thread is in `space`. If it was in another, it has called `exec` after `vfork`,
    /// or its id has been reused and the record of the end was lost.
    #[inline]
    pub fn note(&mut self, space: u32, stamp: Stamp, emit: &mut impl FnMut(Event)) {
        if stamp.tid == 0 || self.by_tid.get(&stamp.tid).is_some_and(|it| it.space == space) {
            return;
        }
        self.end(stamp, emit);
        self.by_tid.insert(stamp.tid, Thread { space, pid: stamp.pid, since: stamp.time });
        self.by_space.entry(space).or_default().insert(stamp.tid);
    }

    pub fn space_of(&self, tid: u32) -> Option<u32> {
        self.by_tid.get(&tid).map(|thread| thread.space)
    }

    /// Ends the stamp's thread, if it is known.
    pub fn end(&mut self, stamp: Stamp, emit: &mut impl FnMut(Event)) {
        let Some(Thread { space, pid, .. }) = self.by_tid.remove(&stamp.tid) else { return };
        self.by_space.entry(space).or_default().remove(&stamp.tid);
        emit(Stamp { pid, ..stamp }.event(KernelEvent::ThreadEnd { space: SpaceId(space) }));
    }

    /// The last thread of a space outlives it by a moment, and one that calls `exec` for good.
    pub fn end_space(&mut self, space: u32, stamp: Stamp, emit: &mut impl FnMut(Event)) {
        let mut tids = Vec::from_iter(self.by_space.get(&space).into_iter().flatten().copied());
        tids.sort_unstable();
        tids.into_iter().for_each(|tid| self.end(Stamp { tid, ..stamp }, emit));
        self.by_space.remove(&space);
    }

    pub fn known_by(&self, time: Nanos) -> impl Iterator<Item = u32> {
        self.by_tid.iter().filter(move |(_, thread)| thread.since <= time).map(|(tid, _)| *tid)
    }
}
