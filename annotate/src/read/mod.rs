//! Turns a capture's blocks into records and events, and counts what is lost on the way. Stored and
//! growing captures are read alike.

mod ahead;
mod streams;

pub(crate) use ahead::each_bus_block;
pub(crate) use streams::{Losses, Streams};
