//! Models of a machine's memory system: its last-level cache, its TLB and its DRAM.
//!
//! In come addresses, one at a time. Out comes what the part would do: hit, miss, write a line back,
//! or open a row. A model knows nothing of QEMU or of captures, and the same addresses always give
//! the same answers. `probe/` measures a real machine, to choose a model's sizes by.

mod cache;
#[cfg(feature = "dram")]
pub mod dram;
mod tlb;

pub use cache::{Cache, CacheShape, Line, Lookup};
pub use tlb::Tlb;
