//! What an analysis implements.

use hmtt_annotate::{Batch, Placed, Trace};
use hmtt_protocol::event::{Body, KernelEvent};

use super::columns::Accesses;
use super::run::{Run, Setting};
use crate::{Error, Findings};

/// What an analysis reads.
#[derive(Clone, Copy)]
pub(crate) struct Wants {
    pub accesses: bool,
    pub events: bool,
    /// What precedes the time range too, as a model must.
    pub earlier: bool,
    pub pages: bool,
    pub threads: bool,
    /// Objects, whatever the grouping.
    pub objects: bool,
    /// The stalls and the kinds, of a capture that has stalls.
    pub stalls: bool,
}

impl Wants {
    /// Every access from the start of the trace.
    pub const MODEL: Self = Self {
        accesses: true,
        events: false,
        earlier: true,
        pages: false,
        threads: false,
        objects: false,
        stalls: false,
    };
}

pub(crate) trait Analysis: Send + 'static {
    const WANTS: Wants;

    /// What the model needs from an event or from the annotator's view.
    type Note: Send + 'static;

    /// Runs on the annotating thread, which alone has the view. The model gets the notes before
    /// the batch's accesses.
    fn look(_: &Batch, _: &Setting, _: &mut Vec<Self::Note>) {}

    fn note(&mut self, _: Self::Note) {}

    fn accesses(&mut self, _: Accesses) {}

    fn finish(self, run: &Run) -> Result<Findings, Error>;
}

/// The batch's events, less those of the tracer's own process.
#[inline]
pub(crate) fn events_of<'a>(batch: &Batch<'a>) -> impl Iterator<Item = &'a Placed> + use<'a> {
    let catalogue = batch.catalogue;
    batch.events.iter().filter(|it| it.process.is_none_or(|id| !catalogue.process(id).tracer))
}

/// Lets an analysis that lacks its events say so without a pass over the bus trace.
pub(crate) fn has_event(trace: &Trace, wanted: fn(&KernelEvent) -> bool) -> Result<bool, Error> {
    for placed in trace.earlier_events().chain(trace.events()) {
        if matches!(&placed?.event.body, Body::Kernel(event) if wanted(event)) {
            return Ok(true);
        }
    }
    Ok(false)
}
