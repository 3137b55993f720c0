//! Turns the hooks' records about the kernel's memory into events, with names.

use std::fs;
use std::ops::Range;

use hmtt_hook_abi::{CachedFrames, Frames, Header, TakenFrames, kind};
use hmtt_protocol::event::{KernelEvent, Purpose};
use hmtt_protocol::{PAGE_SIZE, PhysAddr};
use rustc_hash::FxHashMap;

use super::callers::{Functions, PER_CPU, SLAB, STACKS};
use super::fixed::{self, Fixed};
use super::mounts::{Mounts, device_name};
use super::symbols::Symbols;
use crate::KernelTypes;
use crate::hooks::{Hooks, Kernel, split, text};
use crate::mirror::Files;

const OTHER: &str = "kernel other";
const UNNAMED: &str = "[kernel other]";
const PAGE_CACHE: &str = "[page cache]";
/// Further files have only their kind.
const MOST_NAMES: usize = 1 << 18;
const MOST_REMEMBERED: usize = 1 << 14;

type Emit<'a> = &'a mut dyn FnMut(KernelEvent);

#[derive(Default)]
pub struct KernelMemory {
    fixed: Fixed,
    functions: Functions,
    mounts: Mounts,
    names: FxHashMap<String, u32>,
    /// The numbers of names that have been worked out.
    of_files: FxHashMap<(u64, u64), u32>,
    of_allocations: FxHashMap<([u8; 32], [u64; 8]), u32>,
}

fn event(Frames { paddr, count }: Frames, purpose: Purpose, name: Option<u32>) -> KernelEvent {
    KernelEvent::KernelMemory { paddr: PhysAddr(paddr), size: count * PAGE_SIZE, purpose, name }
}

fn frames_of(range: &Range<u64>) -> Frames {
    Frames { paddr: range.start, count: (range.end - range.start) / PAGE_SIZE }
}

impl KernelMemory {
    /// The default one names nothing.
    pub fn survey(hooks: &Hooks, types: &KernelTypes) -> Self {
        let list = fs::read_to_string("/proc/kallsyms").unwrap_or_default();
        let symbols = Symbols::parse(&list);
        let kernel = Kernel { ask: &|request, arguments| hooks.ask(request, arguments), types };
        let fixed = fixed::find(&kernel, hooks, &symbols);
        Self { fixed, functions: Functions::new(&symbols), ..Self::default() }
    }

    pub fn forget_survey(&mut self) {
        self.fixed = Fixed::default();
    }

    /// Once, at the start.
    pub fn describe(&mut self, emit: Emit) {
        for (text, ranges) in std::mem::take(&mut self.fixed.parts) {
            let name = Some(self.number(text, emit));
            ranges
                .iter()
                .for_each(|it| emit(event(frames_of(it), Purpose::Named(OTHER.into()), name)));
        }
        for range in std::mem::take(&mut self.fixed.later_per_cpu) {
            let name = Some(self.number(PER_CPU, emit));
            emit(event(frames_of(&range), Purpose::Other, name));
        }
        self.fixed
            .variables
            .drain(..)
            .for_each(|it| emit(KernelEvent::KernelVariables(Box::new(it))));
    }

    /// The numbers of the frames that a census has to look at.
    pub fn allocated_frames(&self) -> Vec<Range<u64>> {
        self.fixed.rest.iter().map(|it| it.start.div_ceil(PAGE_SIZE)..it.end / PAGE_SIZE).collect()
    }

    #[inline]
    pub fn decodes(header: &Header) -> bool {
        matches!(
            header.kind,
            kind::CACHED | kind::RELEASED | kind::TAKEN | kind::STACK | kind::HUGE_PAGE
        )
    }

    pub fn decode(&mut self, header: &Header, body: &[u8], files: &Files, emit: Emit) {
        let (purpose, name) = match header.kind {
            kind::CACHED => (Purpose::PageCache, self.of_file(split(body).0, files, emit)),
            kind::TAKEN => (Purpose::Other, Some(self.of_allocation(split(body).0, emit))),
            kind::STACK => (Purpose::Other, Some(self.number(STACKS, emit))),
            kind::HUGE_PAGE => {
                return emit(KernelEvent::HugePageTaken {
                    paddr: PhysAddr(split::<Frames>(body).0.paddr),
                });
            }
            _ => (Purpose::Other, None),
        };
        emit(event(*split(body).0, purpose, name));
    }

    fn number(&mut self, text: &str, emit: Emit) -> u32 {
        if let Some(&known) = self.names.get(text) {
            return known;
        }
        let name = self.names.len() as u32;
        self.names.insert(text.into(), name);
        emit(KernelEvent::KernelName { name, text: text.into() });
        name
    }

    fn of_file(&mut self, cached: &CachedFrames, files: &Files, emit: Emit) -> Option<u32> {
        let CachedFrames { file, device, .. } = *cached;
        if let Some(&known) = self.of_files.get(&(file, device)) {
            return Some(known);
        }
        let text = match files.path(file).filter(|path| !path.is_empty()) {
            Some(path) => format!("{PAGE_CACHE} {}", self.mounts.path(device, path)),
            None if file == 0 && device != 0 => {
                format!("{PAGE_CACHE} device {}", device_name(device))
            }
            None => return None,
        };
        if self.of_files.len() >= MOST_REMEMBERED {
            self.of_files.clear();
        }
        let has_room = self.names.len() < MOST_NAMES || self.names.contains_key(&text);
        let name = has_room.then(|| self.number(&text, emit))?;
        self.of_files.insert((file, device), name);
        Some(name)
    }

    fn of_allocation(&mut self, taken: &TakenFrames, emit: Emit) -> u32 {
        let TakenFrames { cache, callers, .. } = *taken;
        if let Some(&known) = self.of_allocations.get(&(cache, callers)) {
            return known;
        }
        let by_callers = self.functions.name_of_allocation(&callers);
        let is_slab = callers == [0; _] || by_callers.as_deref() == Some(SLAB);
        let text = match text(&cache) {
            cache if is_slab && !cache.is_empty() => format!("{SLAB} {cache}"),
            _ => by_callers.unwrap_or_else(|| UNNAMED.into()),
        };
        if self.of_allocations.len() >= MOST_REMEMBERED {
            self.of_allocations.clear();
        }
        let name = self.number(&text, emit);
        self.of_allocations.insert((cache, callers), name);
        name
    }
}
