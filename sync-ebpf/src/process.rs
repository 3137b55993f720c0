//! The starts and ends of address spaces and threads, and what each CPU runs, in both tiers.

use aya_ebpf::helpers::generated as helper;
use aya_ebpf::macros::{map, raw_tracepoint};
use aya_ebpf::maps::{Array, PerCpuArray};
use aya_ebpf::programs::RawTracePointContext;
use hmtt_hook_abi::failure::SPACES_FULL;
use hmtt_hook_abi::{Cause, Config, Space, Start, concern, kind};

use crate::kernel::{self, field};
use crate::record::{self, hmtt_signal};
use crate::shared::{self, config, enabled, layout, machine, outbox};
use crate::spare::with_spare;
use crate::task::{self, SPACES};
use crate::{cgroup, failure, last_fault, loss, thread_memory, walk};

const FAMILY_ROW: usize = 4096;
const CGROUP_DEPTH: i32 = 32;
const EXITING: u32 = 0x4;
/// Marks a pid in the place of a space's id.
const STRANGER: u32 = 1 << 31;

/// By pid, 1 for a process whose next program and children are followed. Every birth sets its byte,
/// so a reused pid inherits nothing. Unused when the whole system is followed.
#[map]
static FAMILY: Array<[u8; FAMILY_ROW]> = Array::with_max_entries(1, 0);

/// The space or the stranger that the last switch record of this CPU named.
#[map]
static RUNNING: PerCpuArray<u32> = PerCpuArray::with_max_entries(1, 0);

#[inline(always)]
fn family(task: u64) -> Option<&'static mut u8> {
    let pid = field!(task, task_tgid as u32) as usize;
    let row = FAMILY.get_ptr_mut((pid / FAMILY_ROW) as u32)?;
    // SAFETY: the row belongs to an array map, and a process's byte is written by one task at a time.
    Some(unsafe { &mut (*row)[pid % FAMILY_ROW] })
}

#[inline(always)]
pub fn is_wanted(task: u64) -> bool {
    enabled(Config::WHOLE_SYSTEM) || family(task).is_some_and(|member| *member != 0)
}

#[inline(always)]
pub fn set_wanted(task: u64, wanted: bool) {
    if !enabled(Config::WHOLE_SYSTEM)
        && let Some(member) = family(task)
    {
        *member = wanted.into();
    }
}

#[inline(always)]
fn is_in_cgroup() -> bool {
    // SAFETY: the helper takes any level.
    let ancestor = |level| unsafe { helper::bpf_get_current_ancestor_cgroup_id(level) };
    enabled(Config::CGROUP) && (0..CGROUP_DEPTH).any(|level| ancestor(level) == config!(cgroup))
}

/// Follows an address space under a new id, which it returns, or 0 if too many are followed.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn hmtt_follow(task: u64, mm: u64) -> u32 {
    let id = shared::increment(outbox!(spaces_started)) as u32 + 1;
    let space =
        Space { id, pid: task::pid(task), brk: field!(mm, mm_brk), suspect: 0, thread_pointer: 0 };
    if SPACES.insert(mm, space, 0).is_ok() {
        return id;
    }
    failure::note(SPACES_FULL);
    loss::count(concern::ANYTHING);
    0
}

/// The caller has spelled out the cgroup: from here, the chain of calls would be too long.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn hmtt_announce(task: u64, mm: u64, id: u32, birth: u64, name: u64) -> u64 {
    let (pid, parent) = (task::pid(task), task::pid(field!(task, task_real_parent)));
    let cgroup = cgroup::hmtt_cgroup_key(task);
    record::send(kind::START, id, task::tid(task), true, |start: &mut Start| {
        (start.mm, start.pid, start.parent, start.birth) = (mm, pid, parent, birth);
        start.cgroup = cgroup;
        kernel::copy_text(&mut start.name, name);
    })
    .into()
}

/// Reports a new address space with all that it holds.
#[inline(always)]
fn born(task: u64, mm: u64, birth: u64, name: u64) {
    let id = hmtt_follow(task, mm);
    if id != 0 {
        cgroup::hmtt_spell_cgroup(task);
        hmtt_announce(task, mm, id, birth, name);
        walk::areas(mm, 0, u64::MAX, Cause::Arrival as u16);
        hmtt_signal(kind::BORN, id, 0);
    }
}

#[inline(always)]
fn named(kind: u16, task: u64, space: u32, name: u64) {
    record::send(kind, space, task::tid(task), false, |text: &mut [u8; 16]| {
        kernel::copy_text(text, name);
    });
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn hmtt_end(mm: u64) -> u64 {
    let id = task::space_id(mm);
    if id != 0 && SPACES.remove(mm).is_ok() { hmtt_signal(kind::END, id, 0) } else { 0 }
}

/// Ends a space as its teardown begins, before any of its frames can go to another.
#[inline(always)]
pub fn end_if_unused(mm: u64) -> bool {
    let is_unused = field!(mm, mm_users as u32) == 0;
    if is_unused {
        hmtt_end(mm);
    }
    is_unused
}

/// Reports that this CPU runs `task`. From one task that is not followed to another is no news, unless a
/// card is watching: then it matters whether a process runs that may use any frame, or only the kernel.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn hmtt_running(task: u64, always: u64) -> u64 {
    last_fault::forget();
    let Some(running) = RUNNING.get_ptr_mut(0) else { return 0 };
    let mm = field!(task, task_mm);
    let (mut space, mut stranger) = (task::space_id(mm), 0);
    if space == 0 && mm != 0 && names_strangers() {
        stranger = field!(task, task_tgid as u32);
    }
    // Some kernels report a thread's end before it has let go of its space.
    if space | stranger != 0 && field!(task, task_flags as u32) & EXITING != 0 {
        (space, stranger) = (0, 0);
    }
    let now = if stranger == 0 { space } else { stranger | STRANGER };
    // SAFETY: the slot belongs to this CPU.
    let before = unsafe { running.replace(now) };
    if space != 0 || before != now || always != 0 {
        hmtt_signal(kind::SWITCH, space, if space == 0 { stranger } else { task::tid(task) });
    }
    0
}

#[inline(always)]
fn names_strangers() -> bool {
    config!(window.size) != 0 && machine!(pid_level) == 0
}

#[raw_tracepoint]
pub fn switched(context: RawTracePointContext) -> u32 {
    hmtt_running(context.arg(2), 0);
    // Only a followed thread's return is worth the look-up.
    if RUNNING.get(0).is_some_and(|space| (1..STRANGER).contains(space)) {
        thread_memory::of_first_thread(context.arg(2));
    }
    0
}

with_spare! {
    #[program(raw_tracepoint)]
    fn cloned(context: RawTracePointContext, _) { after_clone(context.arg(0)) }
}

/// Runs in the parent, before the child can.
#[inline(always)]
fn after_clone(child: u64) {
    let parent = task::current();
    let (mm, name) = (field!(child, task_mm), child + layout!(task_comm));
    let parent_pid = field!(parent, task_tgid as u32);
    let is_wanted = is_wanted(parent) || is_in_cgroup();
    let is_spawned = enabled(Config::SPAWNED) && u64::from(parent_pid) == machine!(tracer_pid);
    if field!(child, task_tgid as u32) != parent_pid {
        set_wanted(child, is_wanted || is_spawned);
    }
    let space = task::space_id(task::current_mm());
    if mm == task::current_mm() {
        if space != 0 {
            named(kind::THREAD_START, child, space, name);
            thread_memory::of_new_thread(child, space);
        }
    } else if mm != 0 && (is_wanted || is_spawned) && (space != 0 || !enabled(Config::SPAWNED)) {
        born(child, mm, Start::FORK, name);
    }
}

with_spare! {
    #[program(raw_tracepoint)]
    fn renamed(context: RawTracePointContext, _) { after_rename(context.arg(0), context.arg(1)) }
}

/// `exec` renames its task just after it has installed the new address space.
#[inline(always)]
fn after_rename(task: u64, name: u64) {
    let mm = field!(task, task_mm);
    let is_exec = mm != 0 && field!(mm, mm_brk) == 0 && task == task::current();
    if !is_exec {
        let space = task::space_id(mm);
        if space != 0 {
            named(kind::NAME, task, space, name);
        }
    } else if is_wanted(task) || is_in_cgroup() {
        set_wanted(task, true);
        born(task, mm, Start::EXEC, name);
        hmtt_running(task, 1);
    }
}

with_spare! {
    /// Runs in each thread that ends, however it does, while it still has its id.
    #[program(raw_tracepoint)]
    fn exited(_context: RawTracePointContext, _) {
        let task = task::current();
        if is_wanted(task) || u64::from(field!(task, task_tgid as u32)) == machine!(tracer_pid) {
            record::send(kind::THREAD_END, 0, task::tid(task), false, |(): &mut ()| {});
        }
    }
}

with_spare! {
    /// For a space whose teardown no other hook saw.
    #[program(raw_tracepoint)]
    fn torn_down(context: RawTracePointContext, _) { hmtt_end(context.arg(0)); }
}
