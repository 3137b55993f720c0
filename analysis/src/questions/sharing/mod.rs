//! Which threads and processes communicate: through memory, futexes and the API's messages.

mod clocks;
mod links;
mod memory;
mod messages;
mod party;
mod report;

use hmtt_annotate::Trust;

use self::links::{Note, Sharing};
use self::report::{Machine, report};
use super::prelude::*;
use crate::Grouping;
use crate::pass::{Running, pass};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Options {}

impl Options {
    pub(crate) fn start(&self, setting: &Setting) -> Result<Sharing, Error> {
        Ok(Sharing::new(setting.trace.catalogue()))
    }
}

impl Analysis for Sharing {
    const WANTS: Wants = Wants { events: true, threads: true, ..Wants::MODEL };
    type Note = Note;

    fn look(batch: &Batch, _: &Setting, notes: &mut Vec<Note>) {
        events_of(batch).for_each(|placed| Note::add_for(placed, batch, notes));
    }

    fn note(&mut self, note: Note) {
        self.follow(note);
    }

    fn accesses(&mut self, accesses: Accesses) {
        accesses.for_each(|access| self.memory.access(access, &mut self.edges));
    }

    fn finish(self, run: &Run) -> Result<Findings, Error> {
        report(&[Machine { name: "", sharing: self, run }])
    }
}

/// The graph across captures from several machines, each with a name. Clocks are set against the
/// first one's.
pub fn sharing_across(
    captures: &[(String, Trace)],
    grouping: Grouping,
) -> Result<(Findings, Vec<Trust>), Error> {
    let (mut sharings, mut runs) = (Vec::new(), Vec::new());
    for (_, trace) in captures {
        let mut running = Running::new(Sharing::new(trace.catalogue()));
        runs.push(pass(&Setting::new(trace, grouping)?, &mut [&mut running])?);
        sharings.push(running.into_analysis());
    }
    let machines = captures.iter().zip(sharings).zip(&runs);
    let machines: Vec<_> =
        machines.map(|(((name, _), sharing), run)| Machine { name, sharing, run }).collect();
    Ok((report(&machines)?, runs.iter().map(|run| run.trust.clone()).collect()))
}
