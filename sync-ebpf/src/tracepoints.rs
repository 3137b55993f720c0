//! The hooks of the tracepoint tier.
//!
//! A process's own faults and memory calls name their addresses, and are reported at once. Other
//! changes name at most the address space: that becomes suspect, and the daemon sweeps it.

use aya_ebpf::EbpfContext;
use aya_ebpf::bindings::bpf_perf_event_data;
use aya_ebpf::helpers::generated as helper;
use aya_ebpf::macros::{map, perf_event, raw_tracepoint};
use aya_ebpf::maps::Array;
use aya_ebpf::programs::{PerfEventContext, RawTracePointContext};
use hmtt_hook_abi::{Cause, kind};
use hmtt_protocol::PAGE_SIZE;

use crate::kernel::{field, read};
use crate::record::hmtt_signal;
use crate::{process, task, walk};

const RECLAIMING: u32 = 0x800;
const THREAD_SLOTS: u32 = 4096;
/// Return values from here on are errors.
const FIRST_ERROR: u64 = -4095_i64 as u64;

/// The offsets in `pt_regs` of a call's arguments and number.
const FIRST: u64 = 14 * 8;
const SECOND: u64 = 13 * 8;
const THIRD: u64 = 12 * 8;
const NUMBER: u64 = 15 * 8;

mod call {
    pub const MMAP: u64 = 9;
    pub const MPROTECT: u64 = 10;
    pub const MUNMAP: u64 = 11;
    pub const BRK: u64 = 12;
    pub const MREMAP: u64 = 25;
    pub const MADVISE: u64 = 28;
    pub const SHMAT: u64 = 30;
    pub const EXECVE: u64 = 59;
    pub const SHMDT: u64 = 67;
    pub const MLOCK: u64 = 149;
    pub const MLOCKALL: u64 = 151;
    pub const EXECVEAT: u64 = 322;
    pub const MLOCK2: u64 = 325;
    pub const MADV_REMOVE: u64 = 9;
}

/// In the slot that it hashes to, each thread that has changed how many pages its process has, while
/// no hook has yet said where. A slot is a cache line, since every fault writes it.
#[map]
static UNEXPLAINED: Array<[u32; 16]> = Array::with_max_entries(THREAD_SLOTS, 0);

/// Sets whether the current thread has an unexplained change, and returns whether it had one.
#[inline(always)]
fn swap_unexplained(unexplained: bool) -> bool {
    // SAFETY: the helper takes nothing and cannot fail.
    let tid = unsafe { helper::bpf_get_current_pid_tgid() } as u32;
    let Some(slot) = UNEXPLAINED.get_ptr_mut(tid % THREAD_SLOTS) else { return false };
    // SAFETY: the slot belongs to an array map.
    let slot = unsafe { &mut (*slot)[0] };
    let had = *slot == tid;
    if unexplained != had {
        *slot = if unexplained { tid } else { 0 };
    }
    had
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn hmtt_suspect(mm: u64) -> u64 {
    let Some(space) = task::space(mm).filter(|space| space.suspect == 0) else { return 0 };
    space.suspect = 1;
    hmtt_signal(kind::SUSPECT, space.id, 0)
}

/// The software counters of minor and major faults tick once the fault has been handled.
#[perf_event]
pub fn fault_counted(context: PerfEventContext) -> u32 {
    // SAFETY: that is the context of this type of program.
    let address = unsafe { (*context.as_ptr().cast::<bpf_perf_event_data>()).addr };
    swap_unexplained(false);
    walk::fault(task::current_mm(), address);
    0
}

#[raw_tracepoint]
pub fn size_changed(context: RawTracePointContext) -> u32 {
    let (mm, task): (u64, u64) = (context.arg(0), task::current());
    if field!(task, task_mm) == mm && field!(task, task_flags as u32) & RECLAIMING == 0 {
        swap_unexplained(true);
    } else if !process::end_if_unused(mm) {
        hmtt_suspect(mm);
    }
    0
}

#[raw_tracepoint]
pub fn call_returned(context: RawTracePointContext) -> u32 {
    let (registers, result): (u64, u64) = (context.arg(0), context.arg(1));
    let is_unexplained = swap_unexplained(false);
    match read(registers + NUMBER) {
        call::MMAP
        | call::MPROTECT
        | call::MUNMAP
        | call::BRK
        | call::MREMAP
        | call::MADVISE
        | call::MLOCK
        | call::MLOCK2 => memory_call(task::current_mm(), registers, result),
        call::EXECVE | call::EXECVEAT | call::SHMAT | call::SHMDT | call::MLOCKALL => {
            hmtt_look(task::current_mm(), 0, u64::MAX, Cause::Change as u16)
        }
        _ if is_unexplained => hmtt_suspect(task::current_mm()),
        _ => 0,
    };
    0
}

/// Not a call of its own: with the walk below it, that would be one more than Linux 6.12 allows.
#[inline(always)]
fn memory_call(mm: u64, registers: u64, result: u64) -> u64 {
    let Some(space) = task::space(mm) else { return 0 };
    let (address, length): (u64, u64) = (read(registers + FIRST), read(registers + SECOND));
    let has_failed = result >= FIRST_ERROR;
    match read(registers + NUMBER) {
        call::MMAP if !has_failed => hmtt_look(mm, result, length, Cause::Fill as u16),
        call::MREMAP if !has_failed => {
            hmtt_look(mm, address, length, Cause::Change as u16);
            hmtt_look(mm, result, read(registers + THIRD), Cause::Change as u16)
        }
        call::BRK => {
            let before = core::mem::replace(&mut space.brk, result);
            let length = if before == 0 { 0 } else { before.abs_diff(result) + PAGE_SIZE };
            hmtt_look(mm, before.min(result), length, Cause::Fill as u16)
        }
        // It empties every mapping of the file.
        call::MADVISE if read::<u32>(registers + THIRD) == call::MADV_REMOVE as u32 => {
            hmtt_suspect(mm);
            hmtt_look(mm, address, length, Cause::Change as u16)
        }
        call::MPROTECT | call::MLOCK | call::MLOCK2 => {
            hmtt_look(mm, address, length, Cause::Fault as u16)
        }
        _ => hmtt_look(mm, address, length, Cause::Fill as u16),
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn hmtt_look(mm: u64, start: u64, length: u64, cause: u16) -> u64 {
    walk::areas(mm, start, start.saturating_add(length), cause);
    0
}

/// Migration names neither an address space nor an address.
#[raw_tracepoint]
pub fn batch_migrated(_: RawTracePointContext) -> u32 {
    hmtt_signal(kind::SUSPECT, 0, 0);
    0
}

#[raw_tracepoint]
pub fn collapse_tried(context: RawTracePointContext) -> u32 {
    hmtt_suspect(context.arg(0));
    0
}

#[raw_tracepoint]
pub fn merge_tried(context: RawTracePointContext) -> u32 {
    hmtt_suspect(context.arg(3));
    0
}

/// When KSM is turned off it copies pages without a fault. Only the end of the shared page shows.
#[raw_tracepoint]
pub fn merged_page_gone(_: RawTracePointContext) -> u32 {
    hmtt_signal(kind::SUSPECT, 0, 0);
    0
}
