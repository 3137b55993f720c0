//! An event together with what the annotator has worked out about it.

use hmtt_protocol::event::Event;
use hmtt_protocol::{BusRecord, Cycles};
use serde::{Deserialize, Serialize};

use crate::align::Place;
use crate::names::{NestId, ObjectId, ProcessId, ThreadId};

/// An event on bus time.
#[derive(Clone, Debug, PartialEq)]
pub struct Placed {
    pub event: Event,
    /// When it was noted: its marker's cycle, or else the clock's estimate. Never decreases.
    pub cycle: Cycles,
    /// The change happened between these two.
    pub earliest: Cycles,
    pub latest: Cycles,
    /// The index of its marker among the bus records, if the card saw one.
    pub marker: Option<u64>,
    pub process: Option<ProcessId>,
    pub thread: Option<ThreadId>,
    /// The object that an `Alloc` or `NameRange` begins, or that a `Free` ends.
    pub object: Option<ObjectId>,
    /// The thread's open regions. A region's own beginning and end lie in it.
    pub(crate) nest: Option<NestId>,
}

impl Placed {
    #[inline]
    pub(crate) fn precedes(&self, record: &BusRecord, index: u64) -> bool {
        (self.cycle, self.marker.unwrap_or(0)) <= (record.cycle, index)
    }
}

/// What a [`Placed`] adds to its event, which is all that the index keeps of it.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Placement {
    pub place: Place,
    pub process: Option<ProcessId>,
    pub thread: Option<ThreadId>,
    pub object: Option<ObjectId>,
    pub nest: Option<NestId>,
}

impl Placement {
    pub fn of(self, event: Event) -> Placed {
        let Self { place, process, thread, object, nest } = self;
        let [cycle, earliest, latest] = [place.cycle, place.earliest, place.latest].map(Cycles);
        let marker = place.marker;
        Placed { event, cycle, earliest, latest, marker, process, thread, object, nest }
    }
}
