//! Turns the hooks' records into events, by keeping a copy of each followed address space.

mod areas;
mod change;
mod files;
mod leaf;
mod shared;
mod space;
mod spaces;
mod tables;
mod threads;

pub use files::Files;
pub use spaces::Mirror;
