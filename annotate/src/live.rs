//! Annotation of a trace that is still arriving.

use std::time::Duration;

use hmtt_protocol::BusRecord;
use hmtt_protocol::event::Event;

use crate::{Batch, Catalogue, Error, Needs, Trust};

pub struct Annotator {
    catalogue: Catalogue,
}

impl Annotator {
    /// Accesses are held until a marker `look_ahead` later has been paired with its event.
    pub fn new(_ns_per_cycle: f64, _look_ahead: Duration, _needs: Needs) -> Self {
        Self { catalogue: Catalogue::default() }
    }

    /// `lost` records went missing just before these.
    pub fn push_records(&mut self, _records: &[BusRecord], _lost: u64) {}

    pub fn push_events(&mut self, _events: impl IntoIterator<Item = Event>) {}

    /// Hands out all that is settled.
    pub fn drain(&mut self, _visit: &mut dyn FnMut(&Batch)) -> Result<(), Error> {
        Err(Error::NotBuilt)
    }

    /// Hands out everything, as if no event were on its way. More may be pushed afterwards.
    pub fn flush(&mut self, _visit: &mut dyn FnMut(&Batch)) -> Result<(), Error> {
        Err(Error::NotBuilt)
    }

    /// How many records wait for events.
    pub fn held(&self) -> usize {
        0
    }

    pub fn catalogue(&self) -> &Catalogue {
        &self.catalogue
    }

    pub fn trust(&self) -> Trust {
        Trust::default()
    }
}
