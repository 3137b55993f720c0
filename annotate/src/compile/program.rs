//! Events from inside a program: objects, regions and functions.

use std::io;
use std::ops::Range;

use hmtt_protocol::VirtAddr;
use hmtt_protocol::event::{Allocator, NameId, ProgramEvent, StackFrame, StackId};
use rustc_hash::FxHashMap;

use super::Compiler;
use crate::change::{Change, Identity, Known, Layer, ObjectChange, Scope, Timed};
use crate::ids::NestId;
use crate::range_map::RangeMap;
use crate::{Catalogue, FunctionId, Object, ObjectId, ProcessId, RegionId, SiteId, Stack};

/// Deeper nesting is counted, and shows as the scope at this depth.
const MAX_DEPTH: usize = 1 << 12;

/// A process's live objects.
#[derive(Clone, Default)]
pub(super) struct Heap {
    /// By start and layer: the end, and the object.
    blocks: FxHashMap<(u64, Layer), (u64, ObjectId)>,
    mapped: RangeMap<ObjectId>,
    named: RangeMap<ObjectId>,
}

impl Heap {
    pub fn is_empty(&self) -> bool {
        self.blocks.len() + self.mapped.len() + self.named.len() == 0
    }
}

#[derive(Default)]
pub(super) struct Scopes {
    regions: Nesting<(RegionId, NestId)>,
    functions: Nesting<FunctionId>,
}

struct Nesting<T> {
    open: Vec<T>,
    too_deep: u64,
    is_used: bool,
    /// Events were lost, so what lies outside `open` is not known.
    is_rootless: bool,
}

impl<T> Default for Nesting<T> {
    fn default() -> Self {
        Self { open: Vec::new(), too_deep: 0, is_used: false, is_rootless: false }
    }
}

impl<T: Copy> Nesting<T> {
    fn innermost(&self) -> Known<T> {
        match self.open.last() {
            _ if self.too_deep > 0 => Known::Several,
            Some(&scope) => Known::One(scope),
            None if self.is_rootless => Known::Several,
            None => Known::Nothing,
        }
    }

    fn push(&mut self, scope: T) -> Known<T> {
        self.is_used = true;
        if self.open.len() < MAX_DEPTH {
            self.open.push(scope);
        } else {
            self.too_deep += 1;
        }
        self.innermost()
    }

    fn pop(&mut self) -> Known<T> {
        if self.too_deep > 0 {
            self.too_deep -= 1;
        } else {
            self.open.pop();
        }
        self.innermost()
    }

    fn forget(&mut self) -> Option<Known<T>> {
        *self = Self { is_used: self.is_used, is_rootless: self.is_used, ..Self::default() };
        self.is_used.then_some(Known::Several)
    }
}

#[derive(Default)]
pub(super) struct Numbering {
    /// By module and name.
    sites: FxHashMap<(String, String), SiteId>,
    regions: FxHashMap<String, RegionId>,
    nests: FxHashMap<(RegionId, Option<NestId>), NestId>,
    functions: FxHashMap<String, FunctionId>,
    function_of_stack: FxHashMap<StackId, FunctionId>,
}

/// Appends `value`, and returns its index.
fn append<T>(list: &mut Vec<T>, value: T) -> usize {
    list.push(value);
    list.len() - 1
}

fn extent(vaddr: VirtAddr, size: u64) -> Range<u64> {
    vaddr.0..vaddr.0.saturating_add(size)
}

fn layer(allocator: Allocator) -> Layer {
    match allocator {
        Allocator::Heap => Layer::Heap,
        Allocator::Mmap => Layer::Mmap,
        Allocator::Pool => Layer::Pool,
    }
}

impl Compiler {
    /// Returns the object that the event begins or ends.
    pub(super) fn program(
        &mut self,
        event: &ProgramEvent,
        process: Option<ProcessId>,
        tid: u32,
    ) -> io::Result<Option<ObjectId>> {
        match (event, process) {
            (ProgramEvent::Stack { stack, frames, site }, _) => self.stack(*stack, frames, *site),
            (ProgramEvent::Name { name, text }, _) => {
                self.catalogue.names.insert(*name, text.clone());
            }
            (&ProgramEvent::Loss { count, .. }, _) => {
                self.lost_events = self.lost_events.saturating_add(count);
                process.into_iter().for_each(|process| self.lose_objects(process));
            }
            (&ProgramEvent::Alloc { vaddr, size, stack, allocator }, Some(process)) => {
                let object = Object { process, vaddr, size, stack: Some(stack), name: None };
                return self.begin(object, layer(allocator)).map(Some);
            }
            (&ProgramEvent::Free { vaddr, size, allocator }, Some(process)) => {
                return Ok(self.free(process, extent(vaddr, size), layer(allocator), true));
            }
            (&ProgramEvent::NameRange { vaddr, size, name }, Some(process)) => {
                let stack = self.stack_at(process, vaddr);
                let object = Object { process, vaddr, size, stack, name: Some(name) };
                return self.begin(object, Layer::Name).map(Some);
            }
            (&ProgramEvent::RegionBegin { name }, Some(process)) => {
                let outer = self.scopes(process, tid).regions.open.last().map(|&(_, nest)| nest);
                let region = self.region(name, outer);
                self.enter(process, tid, |scopes| Some(Scope::Region(scopes.regions.push(region))));
            }
            (ProgramEvent::RegionEnd, Some(process)) => {
                self.enter(process, tid, |scopes| Some(Scope::Region(scopes.regions.pop())));
            }
            (&ProgramEvent::FunctionEnter { function }, Some(process)) => {
                let id = self.function(function);
                self.enter(process, tid, |scopes| Some(Scope::Function(scopes.functions.push(id))));
            }
            (ProgramEvent::FunctionExit, Some(process)) => {
                self.enter(process, tid, |scopes| Some(Scope::Function(scopes.functions.pop())));
            }
            _ => {}
        }
        Ok(None)
    }

    fn stack(&mut self, id: StackId, frames: &[StackFrame], site: u16) {
        let skip = usize::from(site).min(frames.len().saturating_sub(1));
        let site = frames.get(skip).map(|frame| {
            let key = (frame.module.clone(), Catalogue::frame_name(frame));
            let new = || SiteId::from_index(append(&mut self.catalogue.sites, frame.clone()));
            *self.numbering.sites.entry(key).or_insert_with(new)
        });
        self.catalogue.stacks.insert(id, Stack { frames: frames.into(), skip, site });
    }

    fn region(&mut self, name: NameId, outer: Option<NestId>) -> (RegionId, NestId) {
        let (catalogue, numbering) = (&mut self.catalogue, &mut self.numbering);
        let region =
            *(numbering.regions.entry(catalogue.name(name).into())).or_insert_with_key(|name| {
                RegionId::from_index(append(&mut catalogue.regions, name.clone()))
            });
        let new = || NestId::from_index(append(&mut catalogue.nests, (region, outer)));
        (region, *numbering.nests.entry((region, outer)).or_insert_with(new))
    }

    fn function(&mut self, stack: StackId) -> FunctionId {
        let Self { catalogue, numbering: Numbering { functions, function_of_stack, .. }, .. } =
            self;
        *function_of_stack.entry(stack).or_insert_with(|| {
            let frame = catalogue.stack(stack).and_then(|stack| stack.frames.first());
            let name = frame.and_then(|frame| frame.function.clone());
            *functions
                .entry(name.unwrap_or_else(|| catalogue.stack_name(stack)))
                .or_insert_with_key(|name| {
                    FunctionId::from_index(append(&mut catalogue.functions, name.clone()))
                })
        })
    }

    fn scopes(&mut self, process: ProcessId, tid: u32) -> &mut Scopes {
        let thread = self.thread(process, tid);
        &mut self.live(process).threads.entry(tid).or_insert((thread, Scopes::default())).1
    }

    fn enter(
        &mut self,
        process: ProcessId,
        tid: u32,
        step: impl FnOnce(&mut Scopes) -> Option<Scope>,
    ) {
        let thread = self.thread(process, tid);
        if let Some(scope) = step(self.scopes(process, tid)) {
            self.emit(self.when.earliest, Change::Waver { process, thread, scope });
            self.emit(self.when.latest, Change::Enter { process, thread, scope });
        }
    }

    fn lose_objects(&mut self, process: ProcessId) {
        let steps =
            [(self.when.earliest, u64::MAX), (self.when.latest, self.catalogue.object_count())];
        for (at, index) in steps {
            self.emit(at, Change::Object { process, change: ObjectChange::TrustFrom(index) });
        }
        let tids: Vec<u32> = self.live(process).threads.keys().copied().collect();
        for tid in tids {
            self.enter(process, tid, |scopes| scopes.regions.forget().map(Scope::Region));
            self.enter(process, tid, |scopes| scopes.functions.forget().map(Scope::Function));
        }
    }

    /// The stack of the innermost allocation that starts at `vaddr`, or of the `mmap` around it.
    fn stack_at(&mut self, process: ProcessId, vaddr: VirtAddr) -> Option<StackId> {
        let heap = &self.live(process).heap;
        let block =
            [Layer::Pool, Layer::Heap].iter().find_map(|&at| heap.blocks.get(&(vaddr.0, at)));
        let object = block.map(|block| block.1).or_else(|| Some(heap.mapped.get(vaddr.0)?.0))?;
        self.catalogue.object(object).stack
    }

    fn begin(&mut self, new: Object, layer: Layer) -> io::Result<ObjectId> {
        let (process, range) = (new.process, extent(new.vaddr, new.size));
        self.free(process, range.clone(), layer, layer == Layer::Name);
        let object = self.catalogue.objects.push(new)?;
        let heap = &mut self.live(process).heap;
        match layer {
            Layer::Mmap => heap.mapped.insert(range.clone(), object),
            Layer::Name => heap.named.insert(range.clone(), object),
            _ => drop(heap.blocks.insert((range.start, layer), (range.end, object))),
        }
        let site = new.stack.and_then(|stack| self.catalogue.stack(stack)?.site);
        let identity = Identity { object, site, layer };
        let change = ObjectChange::Begin { start: range.start, end: range.end, identity };
        self.emit(self.when.earliest, Change::Object { process, change });
        Ok(object)
    }

    fn free(
        &mut self,
        process: ProcessId,
        mut range: Range<u64>,
        layer: Layer,
        ends_names: bool,
    ) -> Option<ObjectId> {
        let heap = &mut self.live.entry(process).or_default().heap;
        let mut freed = None;
        let mut end = |part: Range<u64>, object| {
            freed = freed.or(Some(object));
            let change = ObjectChange::End { start: part.start, end: part.end, object };
            let change = Change::Object { process, change };
            self.pending.push(Timed { at: self.when.latest, change });
        };
        match layer {
            Layer::Mmap => heap.mapped.remove(range.clone(), &mut end),
            Layer::Name => {}
            _ => {
                let object;
                (range.end, object) = heap.blocks.remove(&(range.start, layer))?;
                end(range.clone(), object);
            }
        }
        // A pool's name outlives the blocks that are handed out from it.
        let is_in_larger = |(_, end): (ObjectId, u64)| end > range.end;
        if ends_names
            && !(layer == Layer::Pool && heap.named.get(range.start).is_some_and(is_in_larger))
        {
            heap.named.remove(range, end);
        }
        freed
    }
}
