//! A memory system: where each address lies in it, how fast its chips are, what they draw, and the
//! controller in front of them.

mod banks;
mod calendar;
mod controller;
#[cfg(feature = "files")]
mod file;
mod map;
#[cfg(feature = "files")]
mod presets;
mod system;

pub use banks::{Banks, Outcome};
pub use controller::Controller;
pub use map::{AddressMap, BankName, Location};
#[cfg(feature = "files")]
pub use presets::DEFAULT_PRESET;
#[cfg(feature = "files")]
pub(crate) use presets::PRESETS;
pub use system::{Currents, Dram, PagePolicy, Timing};
