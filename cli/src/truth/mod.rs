//! The virtual card's truth, which only the scorer reads.

mod file;

pub use file::create;
