//! The simple machine: one cache for all CPUs, and a bus cycle for each instruction.

mod bus;
mod card;
mod clock;
mod hooks;
mod memory;
mod notes;
mod page_walks;

pub use card::SimpleCard;
