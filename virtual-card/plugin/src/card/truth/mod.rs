//! The truth: what caused each record, and whose memory it went to.
//!
//! All of it is read from the guest's own structures and registers, and never from our hooks or our shim.

mod causes;
mod frames;
mod heaps;
mod legend;
mod tasks;
mod witness;

pub use causes::Causes;
pub use witness::{Maker, Reach};
