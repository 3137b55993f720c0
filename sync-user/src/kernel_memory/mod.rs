//! What the kernel uses its own memory for: the parts that never move, and the hooks' records of the rest.

mod callers;
mod fixed;
mod mounts;
mod symbols;
mod uses;

pub use uses::KernelMemory;
