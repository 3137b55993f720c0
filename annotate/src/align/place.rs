//! Where an event lies among the records.

use hmtt_capture::{Capture, CardKind};
use hmtt_protocol::BusRecord;
use serde::{Deserialize, Serialize};

/// How a capture's events are tied to its records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Alignment {
    ByMarkers,
    /// Classic traces and samples: a mark is the index of the next record.
    ByIndices,
    EventsOnly,
}

impl Alignment {
    /// Of the blocks that the capture has now.
    pub fn of(capture: &Capture) -> Self {
        match Self::expected_of(capture) {
            Self::ByIndices => Self::ByIndices,
            _ if capture.bus_blocks().is_empty() => Self::EventsOnly,
            _ => Self::ByMarkers,
        }
    }

    /// Of a capture whose first records may be still to come.
    pub fn expected_of(capture: &Capture) -> Self {
        match capture.manifest().card {
            CardKind::Classic | CardKind::Samples => Self::ByIndices,
            CardKind::None => Self::EventsOnly,
            _ => Self::ByMarkers,
        }
    }

    /// The position of the record with this index, in the unit by which changes are ordered.
    #[inline]
    pub fn position(self, record: &BusRecord, index: u64) -> u64 {
        if self == Self::ByIndices { index } else { record.cycle.0 }
    }
}

/// In cycles. `marker` is the index of the event's marker, or else of the record that follows it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Place {
    pub cycle: u64,
    pub earliest: u64,
    pub latest: u64,
    pub marker: Option<u64>,
}
