//! `cargo xtask matrix`: tests each kernel and each QEMU once, and prints docs/systems.md's tables.

mod runner;
mod systems;
mod tables;

pub use runner::PROFILE;
pub use systems::KERNELS;
pub use tables::run;
