//! The daemon's end of the kernel hooks: loads them, asks them, and reads their records and losses.

mod group;
mod loader;
mod losses;
mod machine;
pub mod own_memory;
mod plain;
pub mod points;
mod skips;

pub use group::{Group, program};
pub use loader::{BestTier, Hooks, best_tier};
pub use losses::{Doubts, Losses};
pub use machine::Kernel;
pub use plain::{entries, split, text};
pub use skips::{Skipped, Skips};
