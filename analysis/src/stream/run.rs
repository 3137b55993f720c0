//! What an analysis needs to put its counts into words.

use std::ops::Range;

use hmtt_annotate::{Group, ThreadId, Trace, Trust};

use super::{Happening, Owner, Owners, Process};
use crate::findings::row;
use crate::{Cell, Error};

pub(crate) struct Run<'a> {
    pub trace: &'a Trace,
    pub trust: Trust,
    pub span: Range<u64>,
    /// The start of the trace in nanoseconds since 1970, if the capture says.
    pub unix_start_ns: Option<i64>,
    pub(super) owners: Owners<'a>,
}

/// The selected time range, in nanoseconds since the start of the trace.
pub(crate) fn span_of(trace: &Trace) -> Range<u64> {
    trace.nanos(trace.span().start)..trace.nanos(trace.span().end)
}

impl<'a> Run<'a> {
    pub(super) fn new(trace: &'a Trace) -> Self {
        let span = span_of(trace);
        let owners = Owners::new(trace.catalogue());
        Self { trace, trust: trace.trust(), span, unix_start_ns: None, owners }
    }

    pub(super) fn read_clock(&mut self, happening: &Happening) {
        let placed_exactly = happening.placed.marker.is_some() || !self.trace.has_bus();
        if self.unix_start_ns.is_none() && placed_exactly {
            let offset = happening.catalogue.session().map(|session| session.unix_offset_ns);
            let start = happening.event.time.0.wrapping_sub(happening.time) as i64;
            self.unix_start_ns = offset.filter(|&ns| ns != 0).map(|ns| ns.saturating_add(start));
        }
    }

    pub fn group(&self, owner: Owner) -> Group {
        self.owners.groups[owner.index()].0
    }

    pub fn process_of(&self, owner: Owner) -> Process {
        self.owners.groups[owner.index()].1
    }

    /// The columns `process` and `pid`.
    pub fn process_cells(&self, process: Process) -> Vec<Cell> {
        match (process.id().map(|id| self.trace.catalogue().process(id)), process) {
            (Some(known), _) => row![known.name.as_str(), Cell::id(known.pid)],
            (None, Process::KERNEL) => row!["[kernel]", Cell::None],
            (None, Process::AMBIGUOUS) => row!["[ambiguous]", Cell::None],
            (None, _) => row!["[unknown]", Cell::None],
        }
    }

    /// The columns `object`, `process` and `pid`.
    pub fn owner_cells(&self, owner: Owner) -> Vec<Cell> {
        let name = self.trace.catalogue().label(self.group(owner)).name;
        [row![name], self.process_cells(self.process_of(owner))].concat()
    }

    /// The owner in one cell.
    pub fn label(&self, owner: Owner) -> String {
        let label = self.trace.catalogue().label(self.group(owner));
        match label.pid {
            Some(pid) => format!("{} (pid {pid})", label.name),
            None => label.name,
        }
    }

    pub fn thread_label(&self, thread: ThreadId) -> String {
        let thread = self.trace.catalogue().thread(thread);
        format!("{} ({})", thread.name, thread.tid)
    }

    pub fn lacks(&self, what: &'static str, remedy: &'static str) -> Error {
        Error::lacks(self.trace, what, remedy)
    }

    pub fn require_accesses(&self, count: u64) -> Result<u64, Error> {
        let remedy = "`hmtt run` records them, and so does `hmtt receive` with a card";
        (count > 0).then_some(count).ok_or_else(|| self.lacks("no bus accesses", remedy))
    }

    /// For a model that every access must pass through.
    pub fn require_every_access(&self, count: u64) -> Result<u64, Error> {
        if self.trust.sampled {
            let remedy = "this model needs every access, as `hmtt run` or a card records them";
            return Err(self.lacks("only samples", remedy));
        }
        self.require_accesses(count)
    }
}
