//! The thread that has run into a hook: its registers, its memory and its space.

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
    pub const SYSCALL: usize = 15;
    pub const CS: usize = 17;
    pub const SP: usize = 19;
}

/// A raw tracepoint's argument, or a uprobe's register.
#[inline(always)]
pub fn word(context: &impl EbpfContext, position: usize) -> u64 {
    load(context.as_ptr().cast::<u64>().cast_const().wrapping_add(position))
}

/// 0 if the address cannot be read.
#[inline(always)]
pub fn read_user(address: u64) -> u64 {
    let mut value = 0u64;
    // SAFETY: the destination is 8 bytes long, and the helper survives any source.
    unsafe { helper::bpf_probe_read_user((&raw mut value).cast(), 8, address as _) };
    value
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
