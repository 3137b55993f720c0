//! The status word, by which the card says how far it has written.

use crate::config::RING_OFFSET;
use crate::mapping::Mapping;
use crate::{Config, Error, Result};

pub(crate) const WORD: u64 = 0;
/// Older cards end by putting their last address here, and 0 into the status word.
pub(crate) const FINAL_WORD: u64 = 8;
pub(crate) const ENDED: u64 = 1 << 63;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Waiting,
    /// Each with the offset in the ring that the card has reached.
    Writing(u64),
    Ended(u64),
}

impl Status {
    pub fn read(config: &Config) -> Result<Self> {
        Self::of(&map_memory(config)?, config)
    }

    pub(crate) fn of(memory: &Mapping, config: &Config) -> Result<Self> {
        let (word, has_ended) = match memory.load(WORD) {
            0 => (memory.load(FINAL_WORD), true),
            word => (word, word & ENDED != 0),
        };
        match (word & !ENDED).checked_sub(config.ring_address()) {
            None if word == 0 => Ok(Self::Waiting),
            Some(offset) if offset <= config.ring_size && has_ended => Ok(Self::Ended(offset)),
            Some(offset) if offset <= config.ring_size => Ok(Self::Writing(offset)),
            _ => Err(Error::Status(word)),
        }
    }
}

/// The status word's page and the ring.
pub(crate) fn map_memory(config: &Config) -> Result<Mapping> {
    let advice = "this needs root, on the receiver machine, with its memory reserved for the card";
    Mapping::open(&config.memory, 0, RING_OFFSET + config.ring_size, 0, advice)
}
