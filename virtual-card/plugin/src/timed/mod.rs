//! A machine with time: hands blocks and accesses to [`hmtt_machine::System`], and its requests to the host.

mod accesses;
mod blocks;
mod bus;
mod cache_sizes;
mod card;
mod hooks;
mod instructions;
mod state;
mod uses;

pub use card::TimedCard;
