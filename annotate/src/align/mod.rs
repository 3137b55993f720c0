//! Gives each event the interval of bus time in which it happened.

mod aligner;
mod clock;
mod pairing;
mod place;
mod supply;

pub(crate) use aligner::{Aligner, Sightings};
pub(crate) use place::{Alignment, Place};
pub(crate) use supply::{Supply, Want};
