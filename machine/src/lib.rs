//! Models of a machine: its cores, caches, prefetchers, TLBs and DRAM.
//!
//! In come a [`Spec`], and then blocks of code and their accesses, one at a time. Out come the requests
//! that DRAM serves, each with its time and the stall that it caused. [`Cache`] and [`Tlb`] alone are the
//! simple machine, which has no time. A model knows nothing of QEMU or of captures, and the same input
//! always gives the same answers. `probe/` measures a real machine, to make a [`Spec`] of it.

mod cache;
pub mod code;
pub mod dram;
#[cfg(feature = "files")]
mod settings;
pub mod spec;
pub mod system;
mod tlb;

pub use cache::{Cache, CacheShape, Line, Lookup};
#[cfg(feature = "files")]
pub use settings::Error;
pub use spec::Spec;
pub use system::System;
pub use tlb::Tlb;

/// Modelled time.
pub type Picoseconds = u64;
