//! Places the events of changes whose time is known only as an interval.
//!
//! What a change ends is ended at the start of its interval, and what it begins is begun at the
//! end. An access in between has no owner, and so no wrong one.

use std::collections::BTreeMap;

use hmtt_protocol::event::KernelEvent;
use rustc_hash::FxHashMap;

use super::page_map::Page;
use super::place::{Interval, Place};

/// What an event begins or ends.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Subject {
    Page(Page),
    Table { frame: u32 },
}

pub(super) struct PlacedEvent {
    pub place: Place,
    pub pid: u32,
    pub event: KernelEvent,
}

#[derive(Default)]
pub(super) struct Timeline {
    /// The present change's.
    during: Interval,
    /// Beginnings that wait for the end of their interval, and where to find each.
    waiting: BTreeMap<(Place, Subject), PlacedEvent>,
    due: FxHashMap<Subject, Place>,
    pub ready: Vec<PlacedEvent>,
}

impl Timeline {
    /// Goes on to the next change.
    pub fn advance(&mut self, during: Interval) {
        self.during = if during.holds_accesses() { during } else { Interval::at(during.latest) };
        while let Some(first) = self.waiting.first_entry()
            && first.key().0 <= self.during.earliest
        {
            let ((_, subject), event) = first.remove_entry();
            self.due.remove(&subject);
            self.ready.push(event);
        }
    }

    pub fn finish(&mut self) {
        self.advance(Interval::at(Place { access: u64::MAX, cycle: u64::MAX }));
    }

    /// Whether the present change may have come before or after some access.
    pub fn is_unsure(&self) -> bool {
        self.during.holds_accesses()
    }

    pub fn is_waiting(&self, subject: Subject) -> bool {
        self.due.contains_key(&subject)
    }

    /// For an event that gives no access an owner.
    pub fn add(&mut self, pid: u32, event: KernelEvent) {
        self.ready.push(PlacedEvent { place: self.during.earliest, pid, event });
    }

    pub fn begin(&mut self, subject: Subject, pid: u32, event: KernelEvent) {
        if !self.is_unsure() {
            return self.add(pid, event);
        }
        let place = self.during.latest;
        self.due.insert(subject, place);
        self.waiting.insert((place, subject), PlacedEvent { place, pid, event });
    }

    /// What may have ended before it surely began is left out altogether.
    pub fn end(&mut self, subject: Subject, pid: u32, event: KernelEvent) {
        let due = if self.due.is_empty() { None } else { self.due.remove(&subject) };
        match due {
            Some(place) => _ = self.waiting.remove(&(place, subject)),
            None => self.add(pid, event),
        }
    }
}
