//! The daemon as its callers see it.

use std::process::{Child, Command};

use hmtt_protocol::event::EventSink;

use crate::{Error, Options};

/// Records on a thread of its own, from [`Self::attach`] to [`Self::finish`].
pub struct Recorder {}

#[derive(Clone, Copy, Debug, Default)]
pub struct Summary {
    pub events: u64,
    pub lost_events: u64,
}

impl Recorder {
    /// Returns once the hooks are in place and what already runs has been snapshotted.
    pub fn attach(_options: Options, _sink: Box<dyn EventSink>) -> Result<Self, Error> {
        unimplemented!("NOT BUILT YET")
    }

    /// Starts a command, which is followed from its `exec` on.
    pub fn spawn(&self, _command: &mut Command) -> Result<Child, Error> {
        unimplemented!("NOT BUILT YET")
    }

    /// Delivers the remaining events, finishes the sink and unloads the hooks.
    pub fn finish(self) -> Result<Summary, Error> {
        unimplemented!("NOT BUILT YET")
    }
}
