//! What a traced program and the daemon share. It is never stored, but programs carry their side of
//! it for years, so it only ever grows.
#![no_std]

#[cfg(feature = "daemon")]
extern crate alloc;

pub mod counter;
mod cover;
mod ring;

pub use cover::Cover;
pub use hmtt_protocol::{RING_FILE, SHIM_FILE};
pub use ring::*;
