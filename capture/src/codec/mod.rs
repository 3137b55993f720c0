//! The payloads of blocks.

mod bus;
mod columns;
mod events;

pub(crate) use bus::BusDecoder;
pub use bus::BusEncoder;
pub(crate) use events::{EventDecoder, EventEncoder};
