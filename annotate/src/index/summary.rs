//! The part of an index that is held in memory, and says where the rest is.

use std::ops::Range;

use hmtt_protocol::Cycles;
use serde::{Deserialize, Serialize};

use super::store::Extent;
use crate::compile::Timed;
use crate::names::Catalogue;
use crate::read::Losses;
use crate::trust::Trust;

/// A stored list, with the first and last times in it.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Chunk {
    pub extent: Extent,
    pub first: u64,
    pub last: u64,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Checkpoint {
    /// It has seen the bus blocks before this one, where that matters, and the changes before `at`.
    pub block: usize,
    pub at: u64,
    pub state: Extent,
    pub objects: Extent,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Summary {
    pub catalogue: Catalogue,
    pub trust: Trust,
    pub changes: Vec<Chunk>,
    /// A `FrameFilter` for each of them.
    pub(super) filters: Vec<Extent>,
    /// Changes that reach back into chunks which were already stored.
    pub late: Vec<Timed>,
    /// The placements of each event block that could be read, with its number.
    pub placements: Vec<(usize, Chunk)>,
    pub checkpoints: Vec<Checkpoint>,
    pub pauses: Vec<Range<Cycles>>,
    /// Which `trust` includes.
    pub losses: Losses,
    /// The count and checksum of the objects.
    pub(super) objects: (usize, u32),
}
