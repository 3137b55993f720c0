//! A block of events, in columns.
//!
//! The few kinds that come by the million are taken apart, so that each column holds alike and
//! small numbers: zstd then gets a third of the bytes, and has few repeats to look for. Any other
//! kind is stored whole, in a column of its own.

mod decode;
mod encode;
mod layout;
mod rows;
#[cfg(test)]
mod tests;

pub(crate) use decode::EventDecoder;
pub(crate) use encode::EventEncoder;
