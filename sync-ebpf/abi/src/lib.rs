//! What the kernel hooks and the daemon share: settings one way, records the other.
//!
//! Every type here is plain integers without padding, so any bytes of the right length are a value.
#![no_std]

pub mod activity;
pub mod entry;
mod kernel_memory;
mod layout;
mod loss;
mod record;
mod settings;

pub use kernel_memory::*;
pub use layout::Layout;
pub use loss::*;
pub use record::*;
pub use settings::*;
