//! A memory system: where each address lies in it, how fast its chips are and what they draw.

mod banks;
mod file;
mod map;
mod presets;
mod system;

pub use banks::{Banks, Outcome};
pub use map::{AddressMap, BankName, Location};
pub use presets::DEFAULT_PRESET;
pub use system::{Currents, Dram, Error, PagePolicy, Timing};
