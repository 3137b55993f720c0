//! A whole machine at work.
//!
//! `machine.rs` takes the blocks, and `accesses.rs` their accesses. `core.rs` keeps each CPU's time, `caches.rs` says where
//! a line is, and `requests.rs` holds what goes to DRAM until its order and its stall are known.

mod accesses;
mod branches;
mod caches;
mod combining;
mod core;
mod first_level;
mod level;
mod machine;
mod prefetch;
mod requests;
mod translation;
mod turns;

pub use accesses::Access;
pub use machine::System;
pub use requests::{Request, RequestKind};
pub use translation::{PageTables, Walk};
