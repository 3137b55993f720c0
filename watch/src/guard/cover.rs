//! What a rule has of one line, and which lines entered the cache under it.

use std::ops::Range;

use hmtt_annotate::{Holding, ProcessId, View};
use hmtt_protocol::{PhysAddr, VirtAddr};

use crate::lines::line_bit;

pub(super) fn span(start: u64, size: u64) -> Range<u64> {
    start..start.saturating_add(size)
}

pub(super) fn meet(a: &Range<u64>, b: &Range<u64>) -> bool {
    a.start < b.end && b.start < a.end
}

/// A rule's memory in a line of one process.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Cover {
    pub rule: usize,
    pub owner: ProcessId,
    pub page: VirtAddr,
    /// Tells the rule's objects or ranges apart, even those that had one address in turn.
    pub serial: u64,
    /// The line also holds other memory.
    pub is_partial: bool,
}

impl Cover {
    pub fn is_of(&self, rule: usize, owner: ProcessId) -> bool {
        (self.rule, self.owner) == (rule, owner)
    }
}

/// How well it is known that a rule's memory lies in a line.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Evidence {
    Sure,
    PageIsChanging,
    EventsWereLost,
}

impl Evidence {
    /// `is_sure` says whether the memory is known to lie in the holder's page.
    pub fn of(holding: Holding, is_sure: bool, view: View) -> Self {
        match (is_sure, holding.is_sure) {
            (true, true) => Self::Sure,
            (true, false) if !view.has_lost_events(holding.process) => Self::PageIsChanging,
            _ => Self::EventsWereLost,
        }
    }
}

/// The lines of one frame that were read under a cover, and have not crossed the bus since.
#[derive(Default)]
pub(super) struct Fetches(Vec<(Cover, u64)>);

impl Fetches {
    pub fn of(&self, line: PhysAddr) -> impl Iterator<Item = &Cover> {
        self.0.iter().filter(move |(_, lines)| lines & line_bit(line) != 0).map(|(cover, _)| cover)
    }

    pub fn replace(&mut self, line: PhysAddr, covers: impl Iterator<Item = Cover>) {
        self.0.iter_mut().for_each(|(_, lines)| *lines &= !line_bit(line));
        for cover in covers {
            match self.0.iter_mut().find(|(known, _)| *known == cover) {
                Some((_, lines)) => *lines |= line_bit(line),
                None => self.0.push((cover, line_bit(line))),
            }
        }
        self.0.retain(|(_, lines)| *lines != 0);
    }
}
