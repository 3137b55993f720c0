//! Measured power: a meter's log and RAPL, and how they compare with the model.

mod align;
mod columns;
mod log;
mod stamps;
mod units;
mod values;

pub use self::align::Alignment;
pub(crate) use self::align::{Measured, Rapl};
pub use self::log::Log;
