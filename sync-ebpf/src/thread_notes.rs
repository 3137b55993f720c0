//! What one hook leaves for the next that runs in the same thread.

use aya_ebpf::helpers::generated as helper;
use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;

const SLOTS: u32 = 4096;

#[derive(Clone, Copy)]
pub enum Note {
    /// The thread has changed how many pages its process has, and no hook has yet said where.
    Unexplained,
    /// The spare that comes next has nothing to do.
    HookRan,
}

/// In the slot that a thread hashes to, its id for each note that it has. A slot is a cache line,
/// since every fault writes it.
#[map]
static NOTES: Array<[u32; 16]> = Array::with_max_entries(SLOTS, 0);

/// Sets whether the current thread has the note, and returns whether it had it.
#[inline(always)]
pub fn swap(note: Note, has: bool) -> bool {
    // SAFETY: the helper takes nothing and cannot fail.
    let tid = unsafe { helper::bpf_get_current_pid_tgid() } as u32;
    let Some(slot) = NOTES.get_ptr_mut(tid % SLOTS) else { return false };
    // SAFETY: the slot belongs to an array map.
    let slot = unsafe { &mut (*slot)[note as usize] };
    let had = *slot == tid;
    if has != had {
        *slot = if has { tid } else { 0 };
    }
    had
}
