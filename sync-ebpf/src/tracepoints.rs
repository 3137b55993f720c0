//! The hooks of the tracepoint tier.
//!
//! A process's own faults and memory calls name their addresses, and are reported at once. Other
//! changes name at most the address space: that becomes suspect, and the daemon sweeps it.

use aya_ebpf::EbpfContext;
use aya_ebpf::bindings::bpf_perf_event_data;
use aya_ebpf::macros::{perf_event, raw_tracepoint};
use aya_ebpf::programs::{PerfEventContext, RawTracePointContext};
use hmtt_hook_abi::{Cause, kind};
use hmtt_protocol::PAGE_SIZE;

use crate::activity::caller::{own_register, register};
use crate::kernel::{field, read};
use crate::record::hmtt_signal;
use crate::shared::{self, layout};
use crate::spare::with_spare;
use crate::thread_notes::{self, Note};
use crate::walk::hmtt_look;
use crate::{fault, last_fault, process, task, userfault};

/// The flags of a task that is reclaiming, or that works for io_uring, vhost or the kernel. No
/// system call's return follows what it does.
const WORKS_UNSEEN: u32 = 0x800 | 0x10 | 0x4000 | 0x20_0000;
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
    pub const IOCTL: u64 = 16;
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

#[inline(always)]
fn swap_unexplained(unexplained: bool) -> bool {
    thread_notes::swap(Note::Unexplained, unexplained)
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn hmtt_suspect(mm: u64) -> u64 {
    let Some(space) = task::space(mm) else { return 0 };
    last_fault::outdate(space.id);
    match core::mem::replace(&mut space.suspect, 1) {
        0 => hmtt_signal(kind::SUSPECT, space.id, 0),
        _ => 0,
    }
}

/// The software counters of minor and major faults tick once the fault has been handled.
#[perf_event]
pub fn fault_counted(context: PerfEventContext) -> u32 {
    // SAFETY: that is the context of this type of program.
    let address = unsafe { (*context.as_ptr().cast::<bpf_perf_event_data>()).addr };
    swap_unexplained(false);
    if fault::hmtt_report_nearby(address) == 0 {
        fault::report(task::current_mm(), address, true);
    }
    0
}

/// The kernel skips [`fault_counted`], and counts no miss, on a CPU where a task has been preempted
/// inside a call on any BPF map. That shows when the thread gives the CPU back.
#[raw_tracepoint]
pub fn switched_out(_: RawTracePointContext) -> u32 {
    if own_register(register::SYSCALL) as i64 == -1 && swap_unexplained(false) {
        hmtt_suspect(task::current_mm());
    }
    0
}

#[raw_tracepoint]
pub fn size_changed(context: RawTracePointContext) -> u32 {
    let mm: u64 = context.arg(0);
    let member = |offset: u64| task::typed().wrapping_add(offset as usize);
    let is_own = shared::load(member(layout!(task_mm)).cast::<u64>()) == mm;
    if is_own && shared::load(member(layout!(task_flags)).cast::<u32>()) & WORKS_UNSEEN == 0 {
        swap_unexplained(true);
    } else if !process::end_if_unused(mm) {
        hmtt_suspect(mm);
    }
    0
}

with_spare! {
    #[program(raw_tracepoint)]
    fn call_returned(context: RawTracePointContext, _) { after_call(context.arg(0), context.arg(1)) }
}

#[inline(always)]
fn after_call(registers: u64, result: u64) {
    let is_unexplained = swap_unexplained(false);
    match own_register(register::SYSCALL) {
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
        call::IOCTL if userfault::changes_pages(read(registers + SECOND)) => {
            let mm = hmtt_userfault_mm(read(registers + FIRST));
            userfault::report(mm, read(registers + SECOND), read(registers + THIRD));
            0
        }
        _ if is_unexplained => hmtt_suspect(task::current_mm()),
        _ => 0,
    };
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn hmtt_userfault_mm(descriptor: u32) -> u64 {
    let files = field!(field!(field!(task::current(), task_files), files_table), table_files);
    userfault::mm_of(read(files + 8 * u64::from(descriptor)))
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
