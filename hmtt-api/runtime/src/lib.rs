//! What runs inside a traced program, for both `hmtt-api` and the preload shim.
//!
//! Calls come in from any thread or signal handler; records go out to the thread's ring. Nothing here
//! allocates, takes a lock, changes `errno`, keeps a descriptor or is a cancellation point.
#![no_std]

mod daemon;
mod process;
mod recorder;
mod ring;
mod system;
mod thread;
mod unwind;

pub use hmtt_protocol::program::{Grant, Kind, detail};
pub use process::{is_off, note_process};
pub use recorder::Recorder;
pub use thread::record;
pub use unwind::{Caller, file_name, forget_code};
