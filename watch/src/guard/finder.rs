//! Finds the rules' memory among the virtual addresses of each process.

use std::ops::Range;

use hmtt_annotate::{Batch, Catalogue, Placed, ProcessId, SiteId};
use hmtt_protocol::event::{Allocator, Body, KernelEvent, Origin, ProgramEvent};
use hmtt_protocol::{PAGE_SIZE, VirtAddr};
use rustc_hash::FxHashMap;

use super::cover::{Cover, span};
use super::ranges::{PageRun, Ranges};
use crate::rules::{Memory, Rule};

/// Is told of addresses that a rule has begun to cover.
type Found<'a> = &'a mut dyn FnMut(Range<u64>);

pub(super) struct Finder {
    /// Those of the file, then those for the sensitive ranges that it does not mention.
    rules: Vec<Rule>,
    /// For each of the file's, whether its memory has appeared.
    has_appeared: Vec<bool>,
    /// The others, by the range's name.
    implied: FxHashMap<String, usize>,
    has_site_rules: bool,
    rules_of_site: FxHashMap<SiteId, Vec<usize>>,
    ranges: Ranges,
}

impl Finder {
    pub fn new(rules: Vec<Rule>) -> Self {
        let is_physical = |rule: &Rule| matches!(rule.memory, Memory::Physical(..));
        Self {
            has_appeared: rules.iter().map(is_physical).collect(),
            has_site_rules: rules.iter().any(|rule| matches!(rule.memory, Memory::Site(_))),
            rules,
            implied: FxHashMap::default(),
            rules_of_site: FxHashMap::default(),
            ranges: Ranges::default(),
        }
    }

    pub fn rule(&self, number: usize) -> &Rule {
        &self.rules[number]
    }

    pub fn idle_rules(&self) -> Vec<String> {
        let idle = self.rules.iter().zip(&self.has_appeared).filter(|(_, appeared)| !**appeared);
        idle.map(|(rule, _)| rule.name.clone()).collect()
    }

    /// False only if no rule has any.
    pub fn has_memory_in(&self, process: ProcessId) -> bool {
        self.has_site_rules || self.ranges.has_any_in(process)
    }

    /// Gives `take` each rule's memory in `bytes`, which lie in one mapped page, and whether it is
    /// still known to be there.
    pub fn covers(
        &self,
        owner: ProcessId,
        bytes: Range<u64>,
        batch: &Batch,
        mut take: impl FnMut(Cover, bool),
    ) {
        let (start, page) = (VirtAddr(bytes.start), VirtAddr(bytes.start & !(PAGE_SIZE - 1)));
        let cover = |rule, serial, memory: Range<u64>| {
            let is_partial = bytes.start < memory.start || bytes.end > memory.end;
            Cover { rule, owner, page, serial, is_partial }
        };
        for (covered, is_after_loss) in self.ranges.meeting(owner, bytes.clone()) {
            let is_sure = is_after_loss
                || !self.rules[covered.rule].memory.can_be_freed()
                || !batch.view.has_lost_objects(owner, start);
            take(cover(covered.rule, covered.serial, covered.range.clone()), is_sure);
        }
        if !self.has_site_rules {
            return;
        }
        for part in batch.view.objects_in(owner, start..VirtAddr(bytes.end)) {
            let rules = part.site.and_then(|site| self.rules_of_site.get(&site));
            for &rule in rules.into_iter().flatten() {
                // A forked child inherits the object, and a named range the site.
                let object = batch.catalogue.object(part.object);
                if object.process == owner
                    && object.name.is_none()
                    && self.rules[rule].applies_in(batch.catalogue.process(owner))
                {
                    let memory = part.bytes.start.0..part.bytes.end.0;
                    take(cover(rule, part.object.index() as u64, memory), part.is_sure);
                }
            }
        }
    }

    pub fn event(&mut self, placed: &Placed, owner: ProcessId, batch: &Batch, found: Found) {
        match &placed.event.body {
            Body::Kernel(event) => self.kernel_event(event, owner, batch, found),
            Body::Program(event) => {
                self.program_event(event, placed, owner, batch.catalogue, found)
            }
            Body::Measurement(_) | Body::Unknown { .. } => {}
        }
    }

    fn kernel_event(&mut self, event: &KernelEvent, owner: ProcessId, batch: &Batch, found: Found) {
        match *event {
            KernelEvent::Map { vaddr, paddr, size, origin, .. } => {
                let run = PageRun { vaddr, paddr, size };
                let moved = self.ranges.map(owner, run, origin == Origin::Existing, batch.view);
                moved.into_iter().for_each(found);
            }
            KernelEvent::Unmap { vaddr, paddr, size, .. } => {
                self.ranges.unmap(owner, PageRun { vaddr, paddr, size });
            }
            KernelEvent::ProcessEnd { .. } => self.ranges.end_process(owner),
            KernelEvent::ProcessStart { .. } | KernelEvent::Name { .. } => {
                self.declare(owner, batch.catalogue, found, |memory| match *memory {
                    Memory::Virtual(start, size) => Some(span(start.0, size)),
                    _ => None,
                });
            }
            KernelEvent::Mapping { vaddr, ref mapping, .. } => {
                self.declare(owner, batch.catalogue, found, |memory| match memory {
                    Memory::Symbol(symbol) if symbol.starts_at(mapping) => {
                        Some(span(vaddr.0.saturating_add(symbol.offset), symbol.size))
                    }
                    _ => None,
                });
            }
            _ => {}
        }
    }

    fn program_event(
        &mut self,
        event: &ProgramEvent,
        placed: &Placed,
        owner: ProcessId,
        catalogue: &Catalogue,
        found: Found,
    ) {
        match *event {
            ProgramEvent::Alloc { vaddr, size, stack, .. } if self.has_site_rules => {
                let site = catalogue.stack(stack).and_then(|stack| stack.site);
                if site.is_some_and(|site| self.allocate(site, owner, catalogue)) {
                    found(span(vaddr.0, size));
                }
            }
            ProgramEvent::Free { vaddr, size, allocator } if self.ranges.has_any_in(owner) => {
                let whole = || placed.object.map_or(1, |object| catalogue.object(object).size);
                let freed = span(vaddr.0, if size > 0 { size } else { whole() });
                let ends = |rule: usize| self.rules[rule].memory.can_be_freed();
                self.ranges.free(owner, freed, allocator == Allocator::Mmap, ends);
            }
            ProgramEvent::Loss { .. } => self.ranges.lose_events(owner),
            ProgramEvent::NameRange { vaddr, size, name, .. } => {
                self.declare(owner, catalogue, found, |memory| {
                    matches!(memory, Memory::Object(wanted) if wanted == catalogue.name(name))
                        .then(|| span(vaddr.0, size))
                });
            }
            ProgramEvent::Sensitive { vaddr, size, name } => {
                let (range, name) = (span(vaddr.0, size), catalogue.name(name));
                let has_rule = self.declare(owner, catalogue, found, |memory| {
                    matches!(memory, Memory::Sensitive(wanted) if wanted == name)
                        .then(|| range.clone())
                });
                if !has_rule {
                    let rule = *self.implied.entry(name.into()).or_insert_with(|| {
                        self.rules.push(Rule::for_sensitive(name));
                        self.rules.len() - 1
                    });
                    self.ranges.declare(owner, rule, range.clone());
                    found(range);
                }
            }
            _ => {}
        }
    }

    /// Says whether a rule covers what the process allocates at the site.
    fn allocate(&mut self, site: SiteId, owner: ProcessId, catalogue: &Catalogue) -> bool {
        let rules = self.rules_of_site.entry(site).or_insert_with(|| {
            let is_of_site = |rule: &usize| self.rules[*rule].memory.is_site(catalogue.site(site));
            (0..self.has_appeared.len()).filter(is_of_site).collect()
        });
        let mut is_covered = false;
        for &rule in rules.iter().filter(|it| self.rules[**it].applies_in(catalogue.process(owner)))
        {
            self.has_appeared[rule] = true;
            is_covered = true;
        }
        is_covered
    }

    /// Begins each of the file's rules for which `find` gives a range, and says if there was one.
    fn declare(
        &mut self,
        owner: ProcessId,
        catalogue: &Catalogue,
        found: Found,
        find: impl Fn(&Memory) -> Option<Range<u64>>,
    ) -> bool {
        let mut has_rule = false;
        for (number, (rule, appeared)) in self.rules.iter().zip(&mut self.has_appeared).enumerate()
        {
            if let Some(range) = find(&rule.memory)
                && rule.applies_in(catalogue.process(owner))
            {
                if self.ranges.declare(owner, number, range.clone()) {
                    found(range);
                }
                *appeared = true;
                has_rule = true;
            }
        }
        has_rule
    }
}
