//! The thread that has run into a hook: its registers and its space.

use aya_ebpf::EbpfContext;
use aya_ebpf::helpers::generated as helper;

use crate::shared::{load, machine};
use crate::{kernel, task};

pub const SYS_EXIT: u64 = 60;

/// Positions of the words of `struct pt_regs`, which is part of the ABI.
pub mod register {
    pub const AX: usize = 10;
    pub const CX: usize = 11;
    pub const DX: usize = 12;
    pub const SI: usize = 13;
    pub const DI: usize = 14;
    /// -1 if the thread has entered the kernel by an interrupt or a fault.
    pub const SYSCALL: usize = 15;
    pub const CS: usize = 17;
    pub const SP: usize = 19;
}

/// A register as it was when the current thread entered the kernel. The verifier knows the type of
/// this pointer, so the load needs no helper.
#[inline(always)]
pub fn own_register(position: usize) -> u64 {
    // SAFETY: the helper takes a task that the verifier knows.
    let registers = unsafe { helper::bpf_task_pt_regs(task::typed().cast()) };
    load((registers as *const u64).wrapping_add(position))
}

/// A raw tracepoint's argument, or a uprobe's register.
#[inline(always)]
pub fn word(context: &impl EbpfContext, position: usize) -> u64 {
    load(context.as_ptr().cast::<u64>().cast_const().wrapping_add(position))
}

/// The space of a task that is followed, or 0. Never the daemon's, whose work on a record would
/// cause further ones.
#[inline(always)]
pub fn followed_space(task: u64) -> u32 {
    match task::space(kernel::field!(task, task_mm)) {
        Some(space) if u64::from(space.pid) != machine!(tracer_pid) => space.id,
        _ => 0,
    }
}
