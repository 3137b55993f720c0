//! Gathers the engine's verdicts into batches.

use hmtt_protocol::{BusRecord, Op, VirtAddr};

use crate::batch::StoredBurst;
use crate::engine::{Run, Sink};
use crate::filter::Selector;
use crate::{Access, Batch, Candidate, Catalogue, Item, Placed, Positions, Trust};

#[derive(Default)]
pub(crate) struct Batches<'a> {
    selector: Option<&'a Selector>,
    keeps_unselected: bool,
    bursts: Vec<StoredBurst>,
    records: Vec<BusRecord>,
    verdicts: Vec<Access>,
    candidates: Vec<Candidate>,
    pub counts: Trust,
}

impl<'a> Batches<'a> {
    pub fn new(selector: Option<&'a Selector>, keeps_unselected: bool) -> Self {
        Self { selector, keeps_unselected, ..Self::default() }
    }

    fn batch<'b>(&'b self, events: &'b [Placed], catalogue: &'b Catalogue) -> Batch<'b> {
        let Self { bursts, records, verdicts, candidates, .. } = self;
        Batch { events, catalogue, bursts, records, verdicts, candidates }
    }

    /// Hands over the events, and only the accesses that come before the last of them.
    pub fn hand_over_with<E>(
        &mut self,
        events: &[Placed],
        catalogue: &Catalogue,
        visit: impl FnOnce(&Batch) -> Result<(), E>,
    ) -> Result<(), E> {
        let last = &events[events.len().saturating_sub(1)..];
        let early = self.batch(last, catalogue).items().map_while(|item| match item {
            Item::Burst(burst) => Some(burst.records.len() as u32),
            Item::Event(_) => None,
        });
        let (count, length) = early.fold((0, 0), |(count, _), length| (count + 1, length));
        if let Some(burst) = self.bursts[..count].last_mut().filter(|last| last.count > length) {
            let (writes, later_writes) = burst.writes.split_at(length as usize);
            let later = StoredBurst {
                start: burst.start + length,
                count: burst.count - length,
                writes: later_writes,
                index: burst.index + u64::from(length),
                ..*burst
            };
            (burst.count, burst.writes) = (length, writes);
            self.bursts.insert(count, later);
        }
        visit(&Batch { bursts: &self.bursts[..count], ..self.batch(events, catalogue) })?;
        self.bursts.drain(..count);
        Ok(())
    }

    /// Hands over what has gathered, unless that is nothing.
    pub fn hand_over<E>(
        &mut self,
        events: &[Placed],
        catalogue: &Catalogue,
        visit: impl FnOnce(&Batch) -> Result<(), E>,
    ) -> Result<(), E> {
        if !self.bursts.is_empty() || !events.is_empty() {
            visit(&self.batch(events, catalogue))?;
        }
        self.bursts.clear();
        self.records.clear();
        self.verdicts.clear();
        self.candidates.clear();
        Ok(())
    }

    /// Returns its place.
    #[inline(always)]
    fn add_verdict(&mut self, verdict: &Access) -> u32 {
        self.verdicts.push(*verdict);
        self.verdicts.len() as u32 - 1
    }

    #[inline(always)]
    fn add_bursts(&mut self, records: &[BusRecord], index: u64, verdicts: [u32; 2]) {
        for (number, records) in records.chunks(Positions::MOST).enumerate() {
            self.bursts.push(StoredBurst {
                start: self.records.len() as u32,
                count: records.len() as u32,
                verdicts,
                writes: Positions::of(records, |record| record.op() == Op::Write),
                index: index + (number * Positions::MOST) as u64,
            });
            self.records.extend_from_slice(records);
        }
    }

    /// Cuts the run wherever a filter or the owner tells reads from writes, and at each ambiguous
    /// access, whose candidates have their own addresses.
    #[inline(never)]
    fn take_in_parts(&mut self, run: Run, verdicts: &[Access; 2], candidates: &[Candidate]) {
        let verdict_of = |record: &BusRecord| &verdicts[record.word as usize & 1];
        let alike = |a: &BusRecord, b: &BusRecord| {
            a.op() == b.op() && verdict_of(a).candidates_in(candidates).is_empty()
        };
        let mut index = run.index;
        for part in run.records.chunk_by(alike) {
            let mut verdict = *verdict_of(&part[0]);
            verdict.selected = self.selector.is_none_or(|only| only.selects(&verdict, candidates));
            self.counts.count(verdict.class, if verdict.selected { part.len() as u64 } else { 0 });
            if verdict.selected || self.keeps_unselected {
                let (own, offset) = (verdict.candidates_in(candidates), part[0].address());
                let at_line = |page: &Candidate| Candidate {
                    vaddr: VirtAddr(page.vaddr.0 | offset.page_offset()),
                    ..*page
                };
                verdict.candidates.0 = self.candidates.len() as u32;
                self.candidates.extend(own.iter().map(at_line));
                let place = self.add_verdict(&verdict);
                self.add_bursts(part, index, [place; 2]);
            }
            index += part.len() as u64;
        }
    }
}

impl Sink for Batches<'_> {
    #[inline(always)]
    fn take(&mut self, run: Run, verdicts: &[Access; 2], candidates: &[Candidate]) {
        let (read, write) =
            (&verdicts[usize::from(run.reads() == 0)], &verdicts[usize::from(run.writes > 0)]);
        let is_plain = |verdict: &Access| {
            verdict.candidates.1 == 0
                && self.selector.is_none_or(|only| only.selects(verdict, candidates))
        };
        if !(is_plain(read) && is_plain(write) && read.has_owner_of(write)) {
            return self.take_in_parts(run, verdicts, candidates);
        }
        self.counts.count(read.class, run.records.len() as u64);
        let places = [read, write].map(|verdict| {
            self.add_verdict(&Access { selected: true, candidates: (0, 0), ..*verdict })
        });
        self.add_bursts(run.records, run.index, places);
    }
}
