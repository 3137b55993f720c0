//! The daemon's end of the kernel hooks: loads them, asks them, and reads their records and losses.

mod loader;
mod losses;
mod machine;
mod plain;
mod points;

pub use loader::{Hooks, best_tier, program};
pub use losses::{Doubts, Losses};
pub use plain::{entries, split, text};
