//! Does on the host what the guest's kernel asks for. That kernel has checked permissions already,
//! and itself keeps locks, and what passes through sockets and FIFOs.

mod attributes;
mod contents;
mod names;
mod requests;
mod state;

pub use state::Server;
