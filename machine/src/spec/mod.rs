//! The figures that describe a machine, and the files that give them.

mod figures;
#[cfg(feature = "files")]
mod file;

pub use figures::{CacheSpec, CoreSpec, MemorySpec, PrefetchSpec, Spec, TlbSpec};
#[cfg(feature = "files")]
pub use file::DEFAULT_MACHINE;
