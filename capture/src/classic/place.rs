//! Positions in a trace.

use zerocopy::{FromBytes, Immutable, IntoBytes};

/// A point between two accesses.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Place {
    /// How many accesses precede it.
    pub access: u64,
    pub cycle: u64,
}

/// The part of the trace in which something happened.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Interval {
    pub earliest: Place,
    pub latest: Place,
}

impl Interval {
    pub fn at(place: Place) -> Self {
        Self { earliest: place, latest: place }
    }

    /// Whether some access may have come before or after what happened.
    pub fn holds_accesses(self) -> bool {
        self.earliest.access < self.latest.access
    }
}
