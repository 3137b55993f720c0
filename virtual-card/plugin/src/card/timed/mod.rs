//! A machine with a time of its own, which `hmtt-machine` models.

mod bus;
mod card;
mod uses;

pub use card::TimedCard;
