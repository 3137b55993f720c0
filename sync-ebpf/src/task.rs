//! Tasks, their ids, and the address spaces that are followed.

use aya_ebpf::helpers::generated as helper;
use aya_ebpf::macros::map;
use aya_ebpf::maps::HashMap;
use hmtt_hook_abi::{MAX_SPACES, Space};

use crate::kernel::{field, read};
use crate::shared::{layout, machine};

/// By the address of the `mm_struct`, because reclaim and its kin run in other tasks.
#[map]
pub static SPACES: HashMap<u64, Space> = HashMap::with_max_entries(MAX_SPACES, 0);

#[inline(always)]
pub fn current() -> u64 {
    // SAFETY: the helper takes nothing and cannot fail.
    unsafe { helper::bpf_get_current_task() }
}

/// The same as a pointer whose type the verifier knows. Its members can be loaded without a helper,
/// but a pointer among them can then only be compared.
#[inline(always)]
pub fn typed() -> *mut u8 {
    // SAFETY: the helper takes nothing and cannot fail.
    unsafe { helper::bpf_get_current_task_btf() }.cast()
}

#[inline(always)]
pub fn current_mm() -> u64 {
    field!(current(), task_mm)
}

#[inline(always)]
pub fn space(mm: u64) -> Option<&'static mut Space> {
    // SAFETY: the map is preallocated, so an entry's memory outlives its removal.
    SPACES.get_ptr_mut(mm).map(|space| unsafe { &mut *space })
}

/// 0 if the address space is not followed.
#[inline(always)]
pub fn space_id(mm: u64) -> u32 {
    space(mm).map_or(0, |space| space.id)
}

/// The thread's id in the daemon's pid namespace, or 0 if it has none there.
#[inline(always)]
pub fn tid(task: u64) -> u32 {
    if machine!(pid_level) == 0 { field!(task, task_pid as u32) } else { hmtt_nested_tid(task) }
}

#[inline(always)]
pub fn pid(task: u64) -> u32 {
    tid(field!(task, task_group_leader))
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn hmtt_nested_tid(task: u64) -> u32 {
    let pid = field!(task, task_thread_pid);
    let level = machine!(pid_level);
    let upid = pid + layout!(pid_numbers) + level * layout!(upid_size);
    let visible = u64::from(field!(pid, pid_level as u32)) >= level
        && field!(upid, upid_namespace) == machine!(pid_namespace);
    if visible { read(upid + layout!(upid_number)) } else { 0 }
}
