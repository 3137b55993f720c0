//! Applies the rules: finds their memory in the events, and judges each access to it.

mod frames;
mod judge;

use std::ops::Range;

use hmtt_annotate::{Catalogue, Placed, ProcessId};
use hmtt_protocol::event::{Allocator, Body, KernelEvent, Origin, ProgramEvent, StackId};
use hmtt_protocol::{Frame, VirtAddr};
use rustc_hash::FxHashMap;

use crate::actors::Actor;
use crate::rules::{Memory, Rule};
use frames::{Frames, Target};

pub(crate) struct Guard {
    rules: Vec<Rule>,
    /// Whether each rule has found any memory.
    found: Vec<bool>,
    physical: Vec<(usize, Range<u64>)>,
    /// The rules for sensitive ranges that the file does not cover, by the range's name.
    implied: FxHashMap<String, usize>,
    /// The `site` rules that each stack matches.
    by_stack: FxHashMap<StackId, Vec<usize>>,
    /// How many of the rules come from the file.
    written: usize,
    frames: Frames,
    actors: Vec<Actor>,
}

pub(crate) fn span(start: u64, size: u64) -> Range<u64> {
    start..start.saturating_add(size)
}

impl Guard {
    pub fn new(rules: Vec<Rule>) -> Self {
        let (mut frames, mut physical) = (Frames::default(), Vec::new());
        let mut found = vec![false; rules.len()];
        for (index, rule) in rules.iter().enumerate() {
            if let Memory::Physical(start, size) = rule.memory {
                frames.admit(&span(start.0, size));
                physical.push((index, span(start.0, size)));
                found[index] = true;
            }
        }
        let (implied, by_stack, actors) = Default::default();
        Self { written: rules.len(), rules, found, physical, implied, by_stack, frames, actors }
    }

    #[inline]
    pub fn may_watch(&self, frame: Frame) -> bool {
        self.frames.may_be_watched(frame)
    }

    /// The names of the rules whose memory has not appeared.
    pub fn idle_rules(&self) -> Vec<String> {
        let idle = self.rules.iter().zip(&self.found).filter(|(_, found)| !**found);
        idle.map(|(rule, _)| rule.name.clone()).collect()
    }

    pub fn event(&mut self, placed: &Placed, catalogue: &Catalogue) {
        let Some(owner) = placed.process else { return };
        match &placed.event.body {
            Body::Kernel(event) => self.kernel_event(owner, event, catalogue),
            Body::Program(event) => self.program_event(owner, event, placed, catalogue),
            Body::Measurement(_) | Body::Unknown { .. } => {}
        }
    }

    fn kernel_event(&mut self, owner: ProcessId, event: &KernelEvent, catalogue: &Catalogue) {
        let run = |vaddr: VirtAddr, size| Some(span(vaddr.0, size)).filter(|run| !run.is_empty());
        match *event {
            KernelEvent::Map { vaddr, paddr, size, origin, .. } => {
                if let Some(run) = run(vaddr, size) {
                    self.frames.map(owner, run, paddr, origin == Origin::Existing);
                }
            }
            KernelEvent::Unmap { vaddr, size, .. } => {
                run(vaddr, size).into_iter().for_each(|run| self.frames.unmap(owner, run));
            }
            KernelEvent::ProcessEnd { .. } => self.frames.end_process(owner),
            KernelEvent::ProcessStart { .. } | KernelEvent::Name { .. } => {
                self.begin(owner, catalogue, |_, memory| match *memory {
                    Memory::Virtual(start, size) => Some(span(start.0, size)),
                    _ => None,
                });
            }
            KernelEvent::Mapping { vaddr, ref mapping, .. } => {
                self.begin(owner, catalogue, |_, memory| match memory {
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
        owner: ProcessId,
        event: &ProgramEvent,
        placed: &Placed,
        catalogue: &Catalogue,
    ) {
        match *event {
            ProgramEvent::Alloc { vaddr, size, stack, .. } => {
                let matching = self.site_rules(stack, catalogue);
                if !matching.is_empty() {
                    self.begin(owner, catalogue, |rule, _| {
                        matching.contains(&rule).then(|| span(vaddr.0, size))
                    });
                }
            }
            ProgramEvent::Free { vaddr, size, allocator } => {
                let whole = placed.object.map_or(1, |object| catalogue.object(object).size);
                let freed = span(vaddr.0, if size > 0 { size } else { whole });
                if allocator == Allocator::Mmap {
                    self.frames.release(owner, &freed);
                }
                self.frames.end(owner, &freed, |rule| self.rules[rule].memory.can_be_freed());
            }
            ProgramEvent::NameRange { vaddr, size, name } => {
                let (range, name) = (span(vaddr.0, size), catalogue.name(name));
                self.begin(owner, catalogue, |_, memory| {
                    matches!(memory, Memory::Object(wanted) if wanted == name)
                        .then(|| range.clone())
                });
            }
            ProgramEvent::Sensitive { vaddr, size, name } => {
                let (range, name) = (span(vaddr.0, size), catalogue.name(name));
                let covered = self.begin(owner, catalogue, |_, memory| {
                    matches!(memory, Memory::Sensitive(wanted) if wanted == name)
                        .then(|| range.clone())
                });
                if !covered {
                    let rule = *self.implied.entry(name.into()).or_insert_with(|| {
                        self.rules.push(Rule::for_sensitive(name));
                        self.rules.len() - 1
                    });
                    self.frames.begin(Target { rule, owner, range });
                }
            }
            _ => {}
        }
    }

    fn site_rules(&mut self, stack: StackId, catalogue: &Catalogue) -> Vec<usize> {
        let matching = self.by_stack.entry(stack).or_insert_with(|| {
            let site = catalogue.stack(stack).and_then(|stack| stack.site);
            let matches = |rule: &usize| {
                site.is_some_and(|site| self.rules[*rule].memory.is_site(catalogue.site(site)))
            };
            (0..self.written).filter(matches).collect()
        });
        matching.clone()
    }

    /// Begins each of the file's rules for which `find` gives a range, and says if there was one.
    fn begin(
        &mut self,
        owner: ProcessId,
        catalogue: &Catalogue,
        find: impl Fn(usize, &Memory) -> Option<Range<u64>>,
    ) -> bool {
        let process = catalogue.process(owner);
        let mut any = false;
        for (index, rule) in self.rules[..self.written].iter().enumerate() {
            if let Some(range) = find(index, &rule.memory)
                && rule
                    .process
                    .as_ref()
                    .is_none_or(|who| who.is_process(process.pid, &process.name))
            {
                self.frames.begin(Target { rule: index, owner, range });
                (self.found[index], any) = (true, true);
            }
        }
        any
    }
}
