//! A stored trace, open for annotation.

use std::ops::Range;
use std::path::Path;

use hmtt_protocol::Cycles;

use crate::{Batch, Catalogue, Error, Filter, Placed, Trust};

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// For a classic trace: `ddr3` (the default), `ddr4` or a layout file.
    pub layout: Option<String>,
    pub filter: Filter,
    /// 0 for one a core.
    pub threads: usize,
}

/// What a pass needs beyond process, address, mapping, thread, region and function.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Needs {
    /// Fill in `object` and `site`.
    pub objects: bool,
    /// Fill in [`Batch::events`]. Only the time filters apply to events.
    pub events: bool,
    /// Also deliver the accesses that the pid and region filters reject, with `selected` false.
    pub unselected: bool,
}

impl Needs {
    pub const OBJECTS: Self = Self { objects: true, events: false, unselected: false };
    pub const OBJECTS_AND_EVENTS: Self = Self { objects: true, events: true, unselected: false };
}

pub struct Trace {
    pub(crate) catalogue: Catalogue,
}

impl Trace {
    /// Opens a capture directory or a classic trace.
    pub fn open(_path: &Path, _options: &Options) -> Result<Self, Error> {
        Err(Error::NotBuilt)
    }

    pub fn catalogue(&self) -> &Catalogue {
        &self.catalogue
    }

    pub fn ns_per_cycle(&self) -> f64 {
        1.0
    }

    /// Nanoseconds since the start of the trace, as `--from` and `--to` count them.
    pub fn nanos(&self, cycle: Cycles) -> u64 {
        cycle.0
    }

    /// The cycles that the time filters and the shard select.
    pub fn span(&self) -> Range<Cycles> {
        Cycles(0)..Cycles(0)
    }

    /// Without a bus trace there are only events, and a cycle is a nanosecond of the kernel's.
    pub fn has_bus(&self) -> bool {
        true
    }

    /// Hands out every batch in order, on the calling thread.
    pub fn visit<E: From<Error>>(
        &self,
        _needs: Needs,
        _visit: impl FnMut(&Batch) -> Result<(), E>,
    ) -> Result<Trust, E> {
        Err(Error::NotBuilt.into())
    }

    /// Splits the trace into time ranges, and folds each on a thread. Returns the states in order.
    pub fn fold<S: Send>(
        &self,
        _needs: Needs,
        _start: impl Fn() -> S + Sync,
        _step: impl Fn(&mut S, &Batch) + Sync,
    ) -> Result<(Vec<S>, Trust), Error> {
        Err(Error::NotBuilt)
    }

    /// The events in the time range, without reading the bus trace.
    pub fn events(&self) -> impl Iterator<Item = Result<Placed, Error>> + '_ {
        std::iter::empty()
    }

    /// The events before the time range.
    pub fn earlier_events(&self) -> impl Iterator<Item = Result<Placed, Error>> + '_ {
        std::iter::empty()
    }

    pub fn filter(&self) -> &Filter {
        unimplemented!("NOT BUILT YET")
    }

    pub fn manifest(&self) -> &hmtt_capture::Manifest {
        unimplemented!("NOT BUILT YET")
    }

    /// The figures that describe the whole capture, with no access counted.
    pub fn trust(&self) -> Trust {
        Trust::default()
    }
}
