//! What runs inside a traced program, for both `hmtt-api` and the preload shim.
//!
//! Calls come in from any thread or signal handler; records go out to the thread's ring. Nothing here
//! allocates, takes a lock, changes `errno` or is a cancellation point, and only counters keep a
//! descriptor. The caller's stack may be tiny, so rare paths are kept out of line and lean.
#![no_std]

mod counters;
mod daemon;
mod drops;
mod process;
mod recorder;
mod ring;
mod source;
mod switch;
pub mod system;
mod thread;
mod unwind;

pub use daemon::variable;
pub use hmtt_ring_abi::{CodePiece, Grant, Kind, detail};
pub use process::{give_up, note_process, on_failure, reserve_rings};
pub use recorder::Recorder;
pub use source::{Reach, Script, SourceFrame};
pub use switch::{is_off, turn_off};
pub use thread::record;
pub use unwind::{Caller, Object, file_name, forget_code, note_code_may_go};

/// The address of a symbol, or 0 if nothing in the process defines it.
#[macro_export]
macro_rules! weak {
    ($name:literal) => {{
        let address: usize;
        // SAFETY: this reads the symbol's entry in the global offset table.
        unsafe {
            core::arch::asm!(
                concat!(".weak ", $name),
                concat!("mov {}, qword ptr [rip + ", $name, "@GOTPCREL]"),
                out(reg) address,
                options(nostack, preserves_flags, pure, readonly),
            );
        }
        address
    }};
}
