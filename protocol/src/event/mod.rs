//! What happened on the machine under test, as the daemon tells it.
//!
//! Captures store events with postcard, which numbers variants and fields by position: add a
//! variant at the end of its enum, and change nothing that a released version has written.

mod kernel;
mod measurement;
mod program;

use alloc::boxed::Box;

use serde::{Deserialize, Serialize};

pub use kernel::*;
pub use measurement::*;
pub use program::*;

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
}

/// Where the daemon delivers events: a capture, a link to a receiver, or a stage before either.
pub trait EventSink: Send {
    /// Takes the next events. A stage may complete them in place.
    fn send(&mut self, events: &mut [Event]) -> Result<(), SinkError>;

    /// Returns once everything sent is safe. Nothing is sent afterwards.
    fn finish(&mut self) -> Result<(), SinkError>;
}

pub type SinkError = Box<dyn core::error::Error + Send + Sync>;
