//! Two cards that hand out the same bus records: the real one, and the virtual one under QEMU.

pub mod emulated;
pub mod hardware;
mod source;

pub use source::{Card, Poll};
