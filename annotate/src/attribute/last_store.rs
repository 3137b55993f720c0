//! What the time of a write-back's last store says of its owner.

use hmtt_protocol::Cycles;

use super::details::DetailSlice;
use super::owner::Pages;
use crate::names::{Catalogue, ProcessId};

#[derive(Clone, Copy)]
pub(super) struct LastStore {
    /// Of the last marker before it.
    after: Cycles,
    /// The process that was on its CPU then.
    by: Option<ProcessId>,
}

impl LastStore {
    pub fn of(details: DetailSlice, position: usize, names: &Catalogue) -> Option<Self> {
        let after = Cycles(details.stored_after(position)?);
        // The CPU is read only where there are several.
        Some(Self { after, by: names.process_on(details.cpu(position).unwrap_or(0), after) })
    }

    /// `until` is the marker of an owner's end, if that is known exactly.
    pub fn is_after(store: Option<Self>, until: Option<Cycles>) -> bool {
        store.zip(until).is_some_and(|(store, until)| until <= store.after)
    }

    pub fn is_before(store: Option<Self>, until: Option<Cycles>) -> bool {
        store.zip(until).is_some_and(|(store, until)| store.after < until)
    }

    /// Keeps the pages of the process that ran, if it has any.
    pub fn narrow(store: Option<Self>, pages: &mut Pages) {
        let by = store.and_then(|store| store.by);
        if pages.iter().any(|page| Some(page.process) == by) {
            pages.retain(|page| Some(page.process) == by);
        }
    }
}
