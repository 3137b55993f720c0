//! Where compiled changes and names go.

use hmtt_protocol::Cycles;

use super::change::{Change, Timed};
use crate::align::{Alignment, Place};
use crate::names::Catalogue;

/// An event's interval, in the unit of [`Timed::at`].
#[derive(Clone, Copy, Default)]
pub(super) struct When {
    pub earliest: u64,
    pub best: u64,
    pub latest: u64,
    pub noted: Cycles,
}

impl When {
    pub fn of(place: Place, alignment: Alignment) -> Self {
        let (Place { cycle, earliest, latest, marker }, noted) = (place, Cycles(place.cycle));
        match (alignment, marker.unwrap_or(0)) {
            (Alignment::ByIndices, at) => Self { earliest: at, best: at, latest: at, noted },
            _ => Self { earliest, best: cycle, latest, noted },
        }
    }
}

pub(super) struct Output {
    pub catalogue: Catalogue,
    /// In the order in which they were made.
    pub changes: Vec<Timed>,
    /// Of the event that is being compiled.
    pub when: When,
}

impl Output {
    #[inline]
    pub fn emit(&mut self, at: u64, change: Change) {
        self.changes.push(Timed { at, change });
    }

    /// For what becomes possible through the event.
    #[inline]
    pub fn at_earliest(&mut self, change: Change) {
        self.emit(self.when.earliest, change);
    }

    /// For what stops being possible through it.
    #[inline]
    pub fn at_latest(&mut self, change: Change) {
        self.emit(self.when.latest, change);
    }
}
