//! The events of programs: objects, regions, functions and their losses.

use std::io;

use hmtt_protocol::Cycles;
use hmtt_protocol::event::{Allocator, CardRequest, Lost, ProgramEvent};
use rangemap::RangeSet;

use super::change::{Layer, Scope};
use super::compiler::{Compiler, extent};
use super::placed::Placement;
use super::{commands, scopes};
use crate::names::{Object, ProcessId};

fn layer(allocator: Allocator) -> Layer {
    match allocator {
        Allocator::Heap => Layer::Heap,
        Allocator::Mmap => Layer::Mmap,
        Allocator::Pool => Layer::Pool,
    }
}

impl Compiler {
    /// Takes in what a program's event says whichever process it is about.
    pub(super) fn define(&mut self, event: &ProgramEvent) {
        let catalogue = &mut self.out.catalogue;
        match *event {
            ProgramEvent::Stack { stack, ref frames, site } => {
                self.numbering.stack(catalogue, stack, frames, site);
            }
            ProgramEvent::Name { name, ref text } => _ = catalogue.names.insert(name, text.clone()),
            ProgramEvent::Loss { count, .. } => {
                self.lost_events = self.lost_events.saturating_add(count);
            }
            ProgramEvent::Image(ref image) => {
                self.descriptions.add_image(catalogue, &mut self.numbering, image)
            }
            ProgramEvent::Types(ref types) => self.descriptions.add_types(catalogue, types),
            ProgramEvent::Code(ref code) => self.descriptions.add_code(catalogue, code),
            ProgramEvent::Compiled(ref code) if let Some(space) = code.space => {
                let index = catalogue.processes.iter().rposition(|it| it.space == space);
                if let Some(process) = index.map(ProcessId::from_index) {
                    self.descriptions.add_compiled(catalogue, code, process, None);
                }
            }
            ProgramEvent::Card(request) if !self.is_card_stopped => self.command_card(request),
            _ => {}
        }
    }

    fn command_card(&mut self, request: CardRequest) {
        const OPEN: Cycles = Cycles(u64::MAX);

        let now = self.out.when.noted;
        match (self.pauses.last_mut().filter(|pause| pause.end == OPEN), request) {
            (Some(pause), CardRequest::Start) => pause.end = now,
            (None, CardRequest::Pause | CardRequest::Stop) => self.pauses.push(now..OPEN),
            _ => {}
        }
        self.is_card_stopped = request == CardRequest::Stop;
    }

    pub(super) fn program(
        &mut self,
        event: &ProgramEvent,
        (process, tid): (ProcessId, u32),
        placement: &mut Placement,
    ) -> io::Result<()> {
        let Self { tasks, out, numbering, .. } = self;
        match *event {
            ProgramEvent::Alloc { vaddr, size, stack, allocator } => {
                let object = Object {
                    process,
                    vaddr,
                    size,
                    stack: Some(stack),
                    name: None,
                    is_part: false,
                    is_from_heap: allocator == Allocator::Heap,
                };
                let heap = &mut tasks.process(process).heap;
                placement.object = Some(heap.begin(object, layer(allocator), out)?);
            }
            ProgramEvent::Free { vaddr, size, allocator } => {
                let heap = &mut tasks.process(process).heap;
                placement.object = heap.free(process, extent(vaddr, size), layer(allocator), out);
            }
            ProgramEvent::NameRange { vaddr, size, name, is_heap } => {
                let heap = &mut tasks.process(process).heap;
                let whole = heap.allocation_at(vaddr.0, out);
                let (stack, is_part) =
                    (whole.and_then(|it| it.stack), whole.is_some_and(|it| it.vaddr != vaddr));
                let object = Object {
                    process,
                    vaddr,
                    size,
                    stack,
                    name: Some(name),
                    is_part,
                    is_from_heap: false,
                };
                let layer = if is_heap { Layer::Heap } else { Layer::Name };
                placement.object = Some(heap.begin(object, layer, out)?);
            }
            ProgramEvent::RegionBegin { name } => {
                let thread = tasks.thread((process, tid), false, out);
                let (region, nest) =
                    numbering.region(&mut out.catalogue, name, thread.scopes.nest());
                let scope = Scope::Region(thread.scopes.regions.push((region, nest)));
                scopes::enter(out, process, thread.id, scope);
                placement.nest = Some(nest);
            }
            ProgramEvent::RegionEnd => {
                let thread = tasks.thread((process, tid), false, out);
                scopes::enter(out, process, thread.id, Scope::Region(thread.scopes.regions.pop()));
                commands::end(tasks, process, out);
            }
            ProgramEvent::RegionCoversChildren => commands::begin(tasks, (process, tid), out),
            ProgramEvent::FunctionEnter { function } => {
                let function = numbering.function(&mut out.catalogue, function);
                let thread = tasks.thread((process, tid), false, out);
                let scope = Scope::Function(thread.scopes.functions.push(function));
                scopes::enter(out, process, thread.id, scope);
            }
            ProgramEvent::FunctionExit => {
                let thread = tasks.thread((process, tid), false, out);
                let scope = Scope::Function(thread.scopes.functions.pop());
                scopes::enter(out, process, thread.id, scope);
            }
            ProgramEvent::Compiled(ref code) if code.space.is_none() => {
                let told = Some(Cycles(out.when.best));
                self.descriptions.add_compiled(&mut out.catalogue, code, process, told);
            }
            ProgramEvent::Loss { ref lost, .. } => {
                self.lose_objects(process, lost.as_deref());
                self.lose_scopes((process, tid), lost.as_deref());
            }
            _ => {}
        }
        Ok(())
    }

    /// Where the loss does not say which addresses it concerns, it is all that may hold objects.
    fn lose_objects(&mut self, process: ProcessId, lost: Option<&Lost>) {
        let live = self.tasks.process(process);
        let mut addresses = RangeSet::new();
        if let Some(lost) = lost {
            addresses.extend(lost.ranges.iter().map(|&(start, size)| extent(start, size.max(1))));
        } else {
            addresses.insert(0..u64::MAX);
            let exempt = live.mappings.without_heap().filter(|it| !live.heap.has_object_in(it));
            exempt.for_each(|range| addresses.remove(range));
        }
        live.heap.lose(process, &addresses, &mut self.out);
    }

    /// Where the loss does not say which kinds it concerns, it is those that each thread has used.
    fn lose_scopes(&mut self, (process, tid): (ProcessId, u32), lost: Option<&Lost>) {
        let threads = self.tasks.process(process).threads.iter_mut();
        for (_, thread) in threads.filter(|(own, _)| lost.is_none() || tid == 0 || **own == tid) {
            let (regions, functions) = (&mut thread.scopes.regions, &mut thread.scopes.functions);
            if lost.map_or(regions.is_used(), |lost| lost.regions) {
                scopes::enter(&mut self.out, process, thread.id, Scope::Region(regions.forget()));
            }
            if lost.map_or(functions.is_used(), |lost| lost.functions) {
                let scope = Scope::Function(functions.forget());
                scopes::enter(&mut self.out, process, thread.id, scope);
            }
        }
    }
}
