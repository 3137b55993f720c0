//! Where threads keep their stacks and their thread-local blocks.

use aya_ebpf::helpers::generated as helper;
use hmtt_hook_abi::{ThreadMemory, kind};

use crate::kernel::{self, field, read, read_user};
use crate::{record, task};

/// Offsets in `pt_regs` and in `clone_args`, which programs rely on too.
const R8: u64 = 72;
const RSI: u64 = 104;
const RDI: u64 = 112;
const CALL: u64 = 120;
const CODE_SEGMENT: u64 = 136;
const ARGS_STACK: u64 = 40;
const ARGS_STACK_SIZE: u64 = 48;
const ARGS_TLS: u64 = 56;

const CLONE: u64 = 56;
const CLONE3: u64 = 435;
const CODE_OF_64_BITS: u16 = 0x33;
/// `CLONE_THREAD`, `CLONE_SETTLS` and `CLONE_CHILD_CLEARTID`. Go leaves out the last, and keeps both
/// things in its heap.
const OF_A_C_LIBRARY: u64 = 0x1_0000 | 0x8_0000 | 0x20_0000;

#[inline(always)]
fn send(task: u64, space: u32, memory: ThreadMemory) {
    record::send(kind::THREAD_MEMORY, space, task::tid(task), false, |body| *body = memory);
}

/// Runs in the parent, whose system call says it all.
#[inline(always)]
pub fn of_new_thread(child: u64, space: u32) {
    // SAFETY: the helper takes the current task, and cannot fail.
    let registers =
        kernel::opaque(unsafe { helper::bpf_task_pt_regs(task::typed().cast()) } as u64);
    let (call, first) = (read::<u64>(registers + CALL), read::<u64>(registers + RDI));
    let (flags, memory) = if call == CLONE3 {
        let (stack_size, pointer) =
            (read_user(first + ARGS_STACK_SIZE), read_user(first + ARGS_TLS));
        let stack_end = read_user(first + ARGS_STACK).wrapping_add(stack_size);
        (read_user(first), ThreadMemory { stack_end, stack_size, pointer })
    } else {
        let (stack_end, pointer) = (read(registers + RSI), read(registers + R8));
        (if call == CLONE { first } else { 0 }, ThreadMemory { stack_end, stack_size: 0, pointer })
    };
    if flags & OF_A_C_LIBRARY == OF_A_C_LIBRARY
        && read::<u16>(registers + CODE_SEGMENT) == CODE_OF_64_BITS
    {
        send(child, space, memory);
    }
}

/// A program sets its thread pointer without any hook, so we look whenever it comes onto a CPU.
#[inline(always)]
pub fn of_first_thread(task: u64) {
    let mm = field!(task, task_mm);
    let Some(space) = task::space(mm).filter(|space| space.thread_pointer == 0) else { return };
    // Until `exec` has set the break, the pointer is that of the former program.
    if task == field!(task, task_group_leader) && field!(mm, mm_brk) != 0 {
        let pointer = field!(task, task_thread_pointer);
        space.thread_pointer = pointer;
        if pointer != 0 {
            send(task, space.id, ThreadMemory { stack_end: 0, stack_size: 0, pointer });
        }
    }
}
