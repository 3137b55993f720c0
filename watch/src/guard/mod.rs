//! Applies the rules: finds their memory, and judges each access to it.
//!
//! A rule's memory is a range of physical addresses, the objects of a site, or a range of one
//! process's addresses. For each access to a frame that may hold any, the annotator's view says
//! which pages have the frame and which objects lie there.

mod cover;
mod finder;
mod judge;
mod ranges;

use std::ops::Range;

use hmtt_annotate::{Actor, Batch, Placed, Source};
use hmtt_protocol::event::{Body, KernelEvent, Origin};
use hmtt_protocol::{BusRecord, Frame, LINE_SIZE, Op, PAGE_SIZE, VirtAddr};
use rustc_hash::FxHashMap;

use crate::alerter::Alerter;
use crate::rules::{Memory, Rule};
use cover::{Cover, Evidence, Fetches, meet, span};
use finder::Finder;
use judge::Case;

pub(crate) struct Guard {
    finder: Finder,
    /// Each physical rule's number and addresses.
    physical: Vec<(usize, Range<u64>)>,
    /// The addresses of their lines, joined and in order.
    physical_lines: Vec<Range<u64>>,
    /// The frames that have held a rule's memory since they last got new contents.
    frames: FxHashMap<Frame, Fetches>,
    /// Those of the last scan that may have gone to a rule's memory.
    positions: Vec<usize>,
    /// For one access.
    actors: Vec<Actor>,
    covers: Vec<(Cover, Evidence)>,
}

impl Guard {
    pub fn new(rules: Vec<Rule>) -> Self {
        let physical = rules.iter().enumerate().filter_map(|(number, rule)| match rule.memory {
            Memory::Physical(start, size) => Some((number, span(start.0, size))),
            _ => None,
        });
        let physical: Vec<_> = physical.filter(|(_, range)| !range.is_empty()).collect();
        let lines = physical.iter().map(|(_, range)| range.start & !(LINE_SIZE - 1)..range.end);
        Self {
            finder: Finder::new(rules),
            physical_lines: rangemap::RangeSet::from_iter(lines).into_iter().collect(),
            physical,
            frames: FxHashMap::default(),
            positions: Vec::new(),
            actors: Vec::new(),
            covers: Vec::new(),
        }
    }

    /// The names of the rules whose memory has not appeared.
    pub fn idle_rules(&self) -> Vec<String> {
        self.finder.idle_rules()
    }

    pub fn event(&mut self, placed: &Placed, batch: &Batch) {
        let Some(process) = placed.process else { return };
        self.finder.event(placed, process, batch, &mut |range| {
            let range = VirtAddr(range.start)..VirtAddr(range.end);
            for (_, frame) in batch.view.frames_of(process, range) {
                self.frames.entry(frame).or_default();
            }
        });
        let Body::Kernel(KernelEvent::Map { vaddr, size, origin, .. }) = placed.event.body else {
            return;
        };
        if self.frames.is_empty() && !self.finder.has_memory_in(process) {
            return;
        }
        let pages = VirtAddr(vaddr.0)..VirtAddr(vaddr.0.saturating_add(size));
        for (page, frame) in batch.view.frames_of(process, pages) {
            let is_alone = || batch.view.holders(frame).nth(1).is_none();
            if origin == Origin::Fresh && self.frames.contains_key(&frame) && is_alone() {
                self.frames.remove(&frame);
            }
            let mut is_covered = false;
            self.finder.covers(process, span(page.0, PAGE_SIZE), batch, |_, _| is_covered = true);
            if is_covered {
                self.frames.entry(frame).or_default();
            }
        }
    }

    fn is_physical(&self, record: &BusRecord) -> bool {
        let (all, address) = (&self.physical_lines, record.address().0);
        let next = all.get(all.partition_point(|range| range.end <= address));
        next.is_some_and(|range| range.start <= address)
    }

    /// Says whether any of a batch's records may have gone to a rule's memory.
    pub fn scan(&mut self, records: &[BusRecord]) -> bool {
        let mut positions = std::mem::take(&mut self.positions);
        positions.clear();
        if !(self.physical.is_empty() && self.frames.is_empty()) {
            let may_be_covered = |record: &BusRecord| {
                self.frames.contains_key(&record.address().frame()) || self.is_physical(record)
            };
            positions.extend((0..records.len()).filter(|&at| may_be_covered(&records[at])));
        }
        self.positions = positions;
        !self.positions.is_empty()
    }

    /// For the batch that was scanned last.
    pub fn judge(&mut self, batch: &Batch, alerter: &mut Alerter) {
        for number in 0..self.positions.len() {
            let position = self.positions[number];
            if self.is_physical(&batch.records[position]) {
                self.judge_physical(batch, position, alerter);
            }
            self.judge_virtual(batch, position, alerter);
        }
    }

    fn judge_physical(&mut self, batch: &Batch, position: usize, alerter: &mut Alerter) {
        let access = &batch.access(position);
        let line = span(access.paddr().0, LINE_SIZE);
        batch.actors(position, &mut self.actors);
        for (rule, memory) in self.physical.iter().filter(|(_, memory)| meet(memory, &line)) {
            let case = Case {
                rule: self.finder.rule(*rule),
                access,
                actors: &self.actors,
                vaddr: None,
                is_partial: line.start < memory.start || line.end > memory.end,
                is_timely: true,
                evidence: Evidence::Sure,
            };
            case.judge(|_| false, batch, alerter);
        }
    }

    /// A write is an eviction. Its store is known to lie within a rule's time only if the line was
    /// fetched in that time. And the owner's last stores may show after the memory has gone.
    fn judge_virtual(&mut self, batch: &Batch, position: usize, alerter: &mut Alerter) {
        let Self { finder, frames, actors, covers, .. } = self;
        let (access, address) = (&batch.access(position), batch.records[position].address());
        let Some(fetches) = frames.get_mut(&address.frame()) else { return };
        covers.clear();
        for holding in batch.view.holders(address.frame()) {
            let line = span(holding.page.0 | address.page_offset(), LINE_SIZE);
            finder.covers(holding.process, line, batch, |cover, is_sure| {
                covers.push((cover, Evidence::of(holding, is_sure, batch.view)));
            });
        }
        let (present, is_write) = (covers.len(), access.op() == Op::Write);
        if present > 0 || is_write && fetches.of(address).next().is_some() {
            batch.actors(position, actors);
        }
        for cover in fetches.of(address).filter(|_| is_write) {
            let is_by_owner = actors.iter().all(|actor| actor.process == Some(cover.owner));
            if is_by_owner && !covers.iter().any(|(it, _)| it.is_of(cover.rule, cover.owner)) {
                covers.push((*cover, Evidence::Sure));
            }
        }

        let is_judged = access.source != Source::Preparation;
        for (number, (cover, evidence)) in covers.iter().enumerate().filter(|_| is_judged) {
            let was_fetched = || number < present && fetches.of(address).any(|it| it == cover);
            let case = Case {
                rule: finder.rule(cover.rule),
                access,
                actors,
                vaddr: Some(VirtAddr(cover.page.0 | address.page_offset())),
                is_partial: cover.is_partial,
                is_timely: !is_write || access.source == Source::Dma || was_fetched(),
                evidence: *evidence,
            };
            let is_owner = |process| covers.iter().any(|(it, _)| it.is_of(cover.rule, process));
            case.judge(is_owner, batch, alerter);
        }
        fetches.replace(address, covers.iter().filter(|_| !is_write).map(|(cover, _)| *cover));
    }
}
