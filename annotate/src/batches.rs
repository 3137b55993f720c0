//! Spells verdicts out, one access for each record.

use hmtt_protocol::{BusRecord, LINE_SIZE, PAGE_SIZE, VirtAddr};

use crate::engine::{Run, Sink};
use crate::filter::Selector;
use crate::{Access, Batch, Candidate, Catalogue, Placed, Trust};

pub(crate) struct Batches<'a> {
    selector: Option<&'a Selector>,
    keeps_unselected: bool,
    accesses: Vec<Access>,
    candidates: Vec<Candidate>,
    pub counts: Trust,
}

impl<'a> Batches<'a> {
    pub fn new(selector: Option<&'a Selector>, keeps_unselected: bool) -> Self {
        let (accesses, candidates, counts) = Default::default();
        Self { selector, keeps_unselected, accesses, candidates, counts }
    }

    /// Hands over the events, and only the accesses that come before the last of them.
    pub fn hand_over_with<E>(
        &mut self,
        events: &[Placed],
        catalogue: &Catalogue,
        visit: impl FnOnce(&Batch) -> Result<(), E>,
    ) -> Result<(), E> {
        let is_before = |access: &Access| events.last().is_some_and(|last| !last.precedes(access));
        let accesses = self.accesses.drain(..self.accesses.partition_point(is_before));
        visit(&Batch {
            accesses: accesses.as_slice(),
            events,
            catalogue,
            candidates: &self.candidates,
        })
    }

    /// Hands over what has gathered, unless that is nothing.
    pub fn hand_over<E>(
        &mut self,
        events: &[Placed],
        catalogue: &Catalogue,
        visit: impl FnOnce(&Batch) -> Result<(), E>,
    ) -> Result<(), E> {
        if !self.accesses.is_empty() || !events.is_empty() {
            visit(&Batch {
                accesses: &self.accesses,
                events,
                catalogue,
                candidates: &self.candidates,
            })?;
        }
        self.accesses.clear();
        self.candidates.clear();
        Ok(())
    }
}

impl Sink for Batches<'_> {
    #[inline(always)]
    fn take(&mut self, run: Run, verdicts: &[Access; 2], candidates: &[Candidate]) {
        let mut verdicts = *verdicts;
        for (verdict, count) in verdicts.iter_mut().zip([run.reads(), run.writes]) {
            verdict.selected = self.selector.is_none_or(|only| only.selects(verdict, candidates));
            self.counts.count(verdict.class, if verdict.selected { count as u64 } else { 0 });
        }
        let spell = |(index, record): (u64, &BusRecord)| {
            let verdict = &verdicts[record.word as usize & 1];
            let line = VirtAddr(verdict.line.0 | record.word & (PAGE_SIZE - LINE_SIZE));
            Access { record: *record, index, line, ..*verdict }
        };
        let accesses =
            (run.index..run.index + run.records.len() as u64).zip(run.records).map(spell);
        if verdicts.iter().all(|verdict| verdict.selected && verdict.candidates.1 == 0) {
            return self.accesses.extend(accesses);
        }
        for mut access in accesses.filter(|access| access.selected || self.keeps_unselected) {
            let (own, offset) = (access.candidates_in(candidates), access.paddr().page_offset());
            access.candidates.0 = self.candidates.len() as u32;
            let at_line =
                |page: &Candidate| Candidate { vaddr: VirtAddr(page.vaddr.0 | offset), ..*page };
            self.candidates.extend(own.iter().map(at_line));
            self.accesses.push(access);
        }
    }
}
