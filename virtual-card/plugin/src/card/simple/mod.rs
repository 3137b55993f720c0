//! A machine with one cache, on which an instruction takes a nanosecond and a miss takes no time.

mod bus;
mod card;
mod memory;
mod notes;
mod page_walks;

pub use card::SimpleCard;
