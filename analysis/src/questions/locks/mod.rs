//! Who waited for which lock, where, for how long and behind whom.

mod model;
mod order;
mod report;
mod totals;
mod usage;

use self::model::Locks;
use self::usage::Note;
use super::prelude::*;

#[derive(Clone, Debug, PartialEq)]
pub struct Options {
    /// How many acquisitions to list in order.
    pub sequence: u32,
}

impl Default for Options {
    fn default() -> Self {
        Self { sequence: 1000 }
    }
}

impl Options {
    pub(crate) fn start(&self, _: &Setting) -> Result<Locks, Error> {
        Ok(Locks { sequence_limit: self.sequence as usize, ..Locks::default() })
    }
}

impl Analysis for Locks {
    const WANTS: Wants = Wants { accesses: false, events: true, objects: true, ..Wants::MODEL };
    type Note = Note;

    fn look(batch: &Batch, setting: &Setting, notes: &mut Vec<Note>) {
        notes.extend(events_of(batch).filter_map(|placed| Note::of(placed, batch, setting)));
    }

    fn note(&mut self, note: Note) {
        self.follow(note);
    }

    fn finish(self, run: &Run) -> Result<Findings, Error> {
        self.report(run)
    }
}
