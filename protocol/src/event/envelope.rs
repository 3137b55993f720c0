//! What every event has, and where events go.

use alloc::boxed::Box;

use serde::{Deserialize, Serialize};

use super::kernel::KernelEvent;
use super::measurement::MeasurementEvent;
use super::program::ProgramEvent;
use crate::{Mark, Nanos};

/// A stream of events is sorted by `time`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    /// When the event was noted, just before its marker if it has one.
    pub time: Nanos,
    /// The change itself happened at most this long before `time`. In between, both the old and
    /// the new state are possible.
    pub span: Nanos,
    /// The process that the event is about, which need not be the one that caused it. 0 for none.
    pub pid: u32,
    pub tid: u32,
    /// Several events may share one marker.
    pub mark: Option<Mark>,
    pub body: Body,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Body {
    Kernel(KernelEvent),
    Program(ProgramEvent),
    Measurement(MeasurementEvent),
    /// Stands for a kind that a later release has added, by the numbers of its variants.
    Unknown {
        family: u32,
        kind: u32,
    },
}

/// Where the daemon delivers events: a capture, a link to a receiver, or a stage before either.
pub trait EventSink: Send {
    /// Takes the next events. A stage may complete them in place.
    fn send(&mut self, events: &mut [Event]) -> Result<(), SinkError>;

    /// Returns once everything sent is safe. Nothing is sent afterwards.
    fn finish(&mut self) -> Result<(), SinkError>;
}

pub type SinkError = Box<dyn core::error::Error + Send + Sync>;
