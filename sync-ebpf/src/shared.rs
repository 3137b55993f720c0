//! The variables that the daemon sets or reads.

use core::intrinsics::{AtomicOrdering, atomic_xadd};

use hmtt_hook_abi::{Config, Layout, Machine, Outbox};

#[unsafe(no_mangle)]
pub static LAYOUT: Layout = Layout::UNSET;

#[unsafe(no_mangle)]
pub static CONFIG: Config = Config::UNSET;

#[unsafe(no_mangle)]
#[unsafe(link_section = ".data.machine")]
// SAFETY: all its fields are integers.
pub static mut MACHINE: Machine = unsafe { core::mem::zeroed() };

#[unsafe(no_mangle)]
#[unsafe(link_section = ".data.outbox")]
pub static mut OUTBOX: Outbox = Outbox {
    lost: 0,
    spaces_started: 0,
    made_up: 0,
    pages_made_up: 0,
    answer: 0,
    failed: 0,
    logged: 0,
};

/// Reads a variable that the daemon has set behind the compiler's back.
#[inline(always)]
pub fn load<T: Copy>(variable: *const T) -> T {
    // SAFETY: the macros below pass fields of statics, and the verifier checks every access.
    unsafe { variable.read_volatile() }
}

/// Adds 1, atomically because hooks nest, and returns the value before.
#[inline(always)]
pub fn increment(counter: *mut u64) -> u64 {
    // SAFETY: callers pass a field of a static or of a map, and the verifier checks every access.
    unsafe { atomic_xadd::<u64, u64, { AtomicOrdering::SeqCst }>(counter, 1) }
}

#[inline(always)]
pub fn enabled(flag: u64) -> bool {
    config!(flags) & flag != 0
}

macro_rules! layout {
    ($field:ident) => {
        u64::from($crate::shared::load(&raw const $crate::shared::LAYOUT.$field))
    };
}

macro_rules! config {
    ($($field:tt)+) => {
        $crate::shared::load(&raw const $crate::shared::CONFIG.$($field)+)
    };
}

macro_rules! machine {
    ($field:ident) => {
        $crate::shared::load(
            (&raw const $crate::shared::MACHINE)
                .wrapping_byte_add(core::mem::offset_of!(hmtt_hook_abi::Machine, $field))
                .cast::<u64>(),
        )
    };
}

/// The address of a field of [`OUTBOX`].
macro_rules! outbox {
    ($field:ident) => {
        (&raw mut $crate::shared::OUTBOX)
            .wrapping_byte_add(core::mem::offset_of!(hmtt_hook_abi::Outbox, $field))
            .cast::<u64>()
    };
}

pub(crate) use {config, layout, machine, outbox};
