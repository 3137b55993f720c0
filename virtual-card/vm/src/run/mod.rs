//! One program under the virtual card, from the guest's start to the finished capture.

mod destination;
mod traced;
mod truth;

pub use destination::Rehearsal;
pub use traced::{Destination, Outcome, Progress, TracedRun};
