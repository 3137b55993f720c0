//! What one hook leaves for the next that runs in the same thread.

use aya_ebpf::helpers::generated as helper;
use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;

use crate::kernel;

const SLOTS: u32 = 4096;
/// Where in a slot the two halves of a slab cache's address lie.
const CACHE: usize = 14;

#[derive(Clone, Copy)]
pub enum Note {
    /// The thread has changed how many pages its process has, and no hook has yet said where.
    Unexplained,
    /// The spare that comes next has nothing to do.
    HookRan,
    /// The same for the second program at the page allocator, which may run within any other hook.
    PagesSeen,
    /// The slot has the slab cache that the thread is about to grow.
    SlabCache,
}

/// In the slot that a thread hashes to, its id for each note that it has. A slot is a cache line,
/// since every fault writes it.
#[map]
static NOTES: Array<[u32; 16]> = Array::with_max_entries(SLOTS, 0);

/// The current thread's, with its id.
#[inline(always)]
fn slot() -> Option<(&'static mut [u32; 16], u32)> {
    // SAFETY: the helper takes nothing and cannot fail.
    let tid = unsafe { helper::bpf_get_current_pid_tgid() } as u32;
    // Every CPU's idle task has the id 0.
    let tid = if tid == 0 { !kernel::cpu() } else { tid };
    // SAFETY: the slot belongs to an array map.
    Some((unsafe { &mut *NOTES.get_ptr_mut(tid % SLOTS)? }, tid))
}

/// Sets whether the current thread has the note, and returns whether it had it.
#[inline(always)]
pub fn swap(note: Note, has: bool) -> bool {
    let Some((slot, tid)) = slot() else { return false };
    let had = slot[note as usize] == tid;
    if has != had {
        slot[note as usize] = if has { tid } else { 0 };
    }
    had
}

#[inline(always)]
pub fn note_slab_cache(cache: u64) {
    if let Some((slot, tid)) = slot() {
        (slot[CACHE], slot[CACHE + 1]) = (cache as u32, (cache >> 32) as u32);
        slot[Note::SlabCache as usize] = tid;
    }
}

/// 0 if there is none.
#[inline(always)]
pub fn take_slab_cache() -> u64 {
    let Some((slot, _)) = slot().filter(|(slot, tid)| slot[Note::SlabCache as usize] == *tid)
    else {
        return 0;
    };
    slot[Note::SlabCache as usize] = 0;
    u64::from(slot[CACHE]) | u64::from(slot[CACHE + 1]) << 32
}
