//! The way into a capture for a daemon in the same process.

use std::path::Path;
use std::sync::Arc;

use hmtt_capture::Manifest;
use hmtt_protocol::event::{Event, EventSink, SinkError};

use crate::store::Store;
use crate::{Receiver, Result};

pub struct CaptureSink {
    store: Arc<Store>,
    /// Present if the events are all there is, so that the capture ends with them.
    receiver: Option<Receiver>,
}

impl CaptureSink {
    /// A capture without a card, which the sink's `finish` marks as finished.
    pub fn create(directory: impl AsRef<Path>, manifest: Manifest) -> Result<Self> {
        let receiver = Receiver::create(directory, manifest)?;
        Ok(Self { store: Arc::clone(&receiver.store), receiver: Some(receiver) })
    }
}

impl Receiver {
    /// Takes events. Its `finish` stores them, and leaves the capture open.
    pub fn sink(&self) -> CaptureSink {
        CaptureSink { store: Arc::clone(&self.store), receiver: None }
    }
}

impl EventSink for CaptureSink {
    fn send(&mut self, events: &mut [Event]) -> Result<(), SinkError> {
        Ok(self.store.write_events(events)?)
    }

    fn finish(&mut self) -> Result<(), SinkError> {
        self.store.flush_events()?;
        self.receiver.take().map(Receiver::finish).transpose()?;
        Ok(())
    }
}
