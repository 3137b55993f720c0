//! The payloads of blocks.

mod bus;
mod columns;
mod details;
mod events;
mod numbers;
mod packed;
mod uses;

pub(crate) use bus::BusDecoder;
pub use bus::BusEncoder;
pub(crate) use details::DetailDecoder;
pub use details::DetailEncoder;
pub(crate) use events::{EventDecoder, EventEncoder};
pub use packed::PackedEncoder;
pub(crate) use uses::{UseDecoder, UseEncoder};
