//! Turns the records of calls into the beginnings and ends of objects.

use std::hash::BuildHasher;
use std::sync::Arc;

use hmtt_hook_abi::activity::{HeapRecord, heap_step};
use hmtt_protocol::event::{Allocator, ProgramEvent, StackFrame, StackId};
use hmtt_protocol::{Nanos, VirtAddr};
use rangemap::RangeMap;
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::names::{self, Area, Module};
use crate::program::next_stack_id;

const RECENT_FREES: usize = 4096;

pub struct Objects {
    by_space: FxHashMap<u32, Space>,
    /// Space and address, by their hash. One `free` may pass its object on to another, and without
    /// a return probe that shows only as the same object ending twice.
    recent_frees: Vec<(u32, u64)>,
    has_frees: bool,
}

#[derive(Default)]
struct Space {
    stacks: FxHashMap<u64, StackId>,
    /// Its executable areas.
    code: RangeMap<u64, (Area, Option<Arc<Module>>)>,
    /// The `realloc` calls under way.
    resizing: Vec<Resize>,
}

struct Resize {
    tid: u32,
    address: u64,
    since: Nanos,
}

/// Who made a call, and when its record was written.
#[derive(Clone, Copy)]
pub struct Caller {
    pub space: u32,
    pub tid: u32,
    pub time: Nanos,
}

impl Default for Objects {
    fn default() -> Self {
        let recent_frees = vec![(0, 0); RECENT_FREES];
        Self { by_space: FxHashMap::default(), recent_frees, has_frees: false }
    }
}

impl Objects {
    /// `emit` takes an event's span too.
    pub fn decode(
        &mut self,
        caller: Caller,
        record: &HeapRecord,
        mut emit: impl FnMut(Nanos, ProgramEvent),
    ) {
        let HeapRecord { step, address, size, site } = *record;
        let object = (caller.space, address);
        let freed = &mut self.recent_frees[FxBuildHasher.hash_one(object) as usize % RECENT_FREES];
        if step == heap_step::FREEING {
            self.has_frees = true;
            if std::mem::replace(freed, object) != object {
                emit(Nanos(0), free(address));
            }
            return;
        }
        let space = self.by_space.entry(caller.space).or_default();
        if step == heap_step::RESIZING {
            space.resizing.push(Resize { tid: caller.tid, address, since: caller.time });
            return;
        }

        // An old object ends with its `realloc`, or earlier if another thread is given its place.
        let failed = address == 0 && size != 0;
        space.resizing.retain(|resize| {
            let ends = resize.tid == caller.tid || resize.address == address;
            if ends && !failed {
                emit(Nanos(caller.time.0.saturating_sub(resize.since.0)), free(resize.address));
            }
            !ends
        });
        if address == 0 {
            return;
        }
        *freed = (0, 0);
        let stack = *space.stacks.entry(site).or_insert_with(|| {
            let stack = next_stack_id();
            let mut frame = StackFrame { address: VirtAddr(site), ..StackFrame::default() };
            // The call is the instruction before the one that it returns to.
            let holder = site.checked_sub(1).and_then(|call| space.code.get(&call));
            if let Some((area, module)) = holder {
                frame.module = area.path.to_string_lossy().into_owned();
                frame.file_offset = (site - 1 - area.start).wrapping_add(area.file_offset);
                names::attach(stack, vec![module.clone()]);
            }
            emit(Nanos(0), ProgramEvent::Stack { stack, frames: vec![frame], site: 0 });
            stack
        });
        let vaddr = VirtAddr(address);
        emit(Nanos(0), ProgramEvent::Alloc { vaddr, size, stack, allocator: Allocator::Heap });
    }

    pub fn add_code(&mut self, space: u32, area: Area, module: Option<Arc<Module>>) {
        let Space { stacks, code, .. } = self.by_space.entry(space).or_default();
        // It may lie where a known site was.
        stacks.retain(|site, _| !(area.start..=area.end).contains(site));
        code.insert(area.start..area.end, (area, module));
    }

    pub fn forget_space(&mut self, space: u32) {
        self.by_space.remove(&space);
    }

    /// After a loss, the other half of what is remembered may never come. Returns the objects that
    /// were being resized, whose ends will now go unreported.
    pub fn forget_calls(&mut self, space: u32) -> Vec<u64> {
        if std::mem::take(&mut self.has_frees) {
            self.recent_frees.fill((0, 0));
        }
        let resizing = self.by_space.get_mut(&space).map(|space| space.resizing.drain(..));
        resizing.into_iter().flatten().map(|resize| resize.address).collect()
    }
}

fn free(address: u64) -> ProgramEvent {
    ProgramEvent::Free { vaddr: VirtAddr(address), size: 0, allocator: Allocator::Heap }
}

#[cfg(test)]
mod tests {
    use heap_step::{ALLOCATED, FREEING, RESIZED, RESIZING};

    use super::*;

    /// From thread, step, address and size to `+address` and `-address`.
    fn changes(calls: &[(u32, u64, u64, u64)]) -> Vec<i64> {
        let (mut objects, mut changes) = (Objects::default(), Vec::new());
        for &(tid, step, address, size) in calls {
            let caller = Caller { space: 1, tid, time: Nanos(0) };
            let record = HeapRecord { step, address, size, site: 7 };
            objects.decode(caller, &record, |_, event| match event {
                ProgramEvent::Alloc { vaddr, .. } => changes.push(vaddr.0 as i64),
                ProgramEvent::Free { vaddr, .. } => changes.push(-(vaddr.0 as i64)),
                _ => {}
            });
        }
        changes
    }

    #[test]
    fn a_failed_realloc_keeps_its_object_and_one_to_nothing_ends_it() {
        assert_eq!(changes(&[(1, RESIZING, 16, 0), (1, RESIZED, 0, 99)]), [0; 0]);
        assert_eq!(changes(&[(1, RESIZING, 16, 0), (1, RESIZED, 0, 0)]), [-16]);
    }

    #[test]
    fn a_realloc_that_returns_late_spares_the_object_in_its_old_place() {
        let calls = [(1, RESIZING, 16, 0), (2, ALLOCATED, 16, 8), (1, RESIZED, 64, 99)];
        assert_eq!(changes(&calls), [-16, 16, 64]);
    }

    #[test]
    fn a_free_inside_a_free_counts_once() {
        let life = [(1, ALLOCATED, 16, 8), (1, FREEING, 16, 0), (1, FREEING, 16, 0)];
        assert_eq!(changes(&[life, life].concat()), [16, -16, 16, -16]);
    }
}
