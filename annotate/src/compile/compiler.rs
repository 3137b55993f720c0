//! Finds the process and thread of each event, and passes it to the part that it concerns.

use std::io;
use std::mem;
use std::ops::Range;

use hmtt_protocol::event::{
    Birth, Body, Event, FileKey, KernelEvent, LossScope, MeasurementEvent, Origin, Purpose, Session,
};
use hmtt_protocol::{Cycles, PAGE_SIZE, PhysAddr, VirtAddr};

use super::change::{Change, ObjectChange, Runner, Timed};
use super::commands;
use super::cpus::Cpus;
use super::descriptions::Descriptions;
use super::kernel_memory::KernelFrames;
use super::layout::Layout;
use super::memory::{self, PageRun};
use super::numbering::Numbering;
use super::output::{Output, When};
use super::placed::Placement;
use super::preparation::Preparations;
use super::tasks::{Missing, Tasks, enter_cgroup};
use crate::align::{Alignment, Place};
use crate::names::{Catalogue, ObjectId, ProcessId, Sampled, ThreadId};

pub(crate) struct Compiler {
    pub lost_events: u64,
    pub unfollowed_processes: u64,
    /// When the program had the card paused. The last may end with `u64::MAX`.
    pub pauses: Vec<Range<Cycles>>,
    pub(super) out: Output,
    alignment: Alignment,
    preparations: Preparations,
    pub(super) tasks: Tasks,
    cpus: Cpus,
    kernel_frames: KernelFrames,
    pub(super) numbering: Numbering,
    pub(super) descriptions: Descriptions,
    has_stacks: bool,
    /// Nothing is known of the time from the last event to the next.
    is_interrupted: bool,
    has_had_gap: bool,
    pub(super) is_card_stopped: bool,
}

pub(super) fn extent(vaddr: VirtAddr, size: u64) -> Range<u64> {
    vaddr.0..vaddr.0.saturating_add(size)
}

impl Compiler {
    /// Stacks are objects only in a capture that `has_stacks`: earlier ones keep their answers.
    pub fn new(
        alignment: Alignment,
        ns_per_cycle: f64,
        has_stacks: bool,
        mut catalogue: Catalogue,
    ) -> Self {
        let mut descriptions = Descriptions::default();
        descriptions.file(&mut catalogue, FileKey::kernel());
        Self {
            lost_events: 0,
            unfollowed_processes: 0,
            pauses: Vec::new(),
            out: Output { catalogue, changes: Vec::new(), when: When::default() },
            alignment,
            preparations: Preparations::new(
                (alignment == Alignment::ByMarkers).then_some(1.0 / ns_per_cycle),
            ),
            tasks: Tasks::default(),
            cpus: Cpus::default(),
            kernel_frames: KernelFrames::default(),
            numbering: Numbering::default(),
            descriptions,
            has_stacks,
            is_interrupted: false,
            has_had_gap: false,
            is_card_stopped: false,
        }
    }

    pub fn catalogue(&self) -> &Catalogue {
        &self.out.catalogue
    }

    pub fn catalogue_mut(&mut self) -> &mut Catalogue {
        &mut self.out.catalogue
    }

    /// The changes that have not been taken.
    pub fn pending(&self) -> &[Timed] {
        &self.out.changes
    }

    pub fn live_objects(&self) -> impl Iterator<Item = ObjectId> {
        self.tasks.all().flat_map(|process| process.heap.objects().chain(process.statics.objects()))
    }

    /// Where the last event lies.
    pub fn reached(&self) -> u64 {
        self.out.when.best
    }

    /// Takes out the changes up to `last`, in order.
    pub fn take(&mut self, last: u64) -> Vec<Timed> {
        let changes = &mut self.out.changes;
        changes.sort_by_key(|timed| timed.at);
        let count = changes.partition_point(|timed| timed.at <= last);
        changes.drain(..count).collect()
    }

    /// Events are missing from the capture, before the next one.
    pub fn gap(&mut self) {
        self.out.when.earliest = self.out.when.best;
        self.tasks.lose_all(Missing::UntilEnd, &mut self.out);
        self.cpus.forget(&mut self.out);
        self.out.at_earliest(Change::ForgetKernelUses);
        self.interrupt_at(self.out.when.best);
        self.has_had_gap = true;
    }

    /// No further event has come, so nothing is known of what follows the last one.
    pub fn interrupt(&mut self) {
        if self.alignment == Alignment::ByMarkers {
            self.interrupt_at(self.out.when.latest);
        }
    }

    fn interrupt_at(&mut self, at: u64) {
        if !mem::replace(&mut self.is_interrupted, true) {
            self.out.emit(at, Change::Missing { process: None, count: 1 });
        }
    }

    pub fn compile(&mut self, event: &Event, place: Place) -> io::Result<Placement> {
        self.out.when = When::of(place, self.alignment);
        if mem::take(&mut self.is_interrupted) {
            self.out.at_latest(Change::Missing { process: None, count: -1 });
        }
        let mut placement = Placement { place, process: self.subject(event), ..Default::default() };
        if let Some(process) = placement.process.filter(|_| event.tid != 0) {
            // The hooks name each new thread before it runs.
            let is_new = matches!(event.body, Body::Kernel(KernelEvent::Name { .. }));
            let thread = self.tasks.thread((process, event.tid), is_new, &mut self.out);
            placement.thread = Some(thread.id);
            placement.nest = thread.scopes.nest();
        }
        match (&event.body, placement.process) {
            (
                &Body::Kernel(KernelEvent::Mapping { vaddr, size, ref mapping, .. }),
                Some(process),
            ) => {
                self.layout(process).map(extent(vaddr, size), mapping)?;
            }
            (
                &Body::Kernel(KernelEvent::ThreadMemory { stack_end, stack_size, pointer, .. }),
                Some(process),
            ) => match stack_end {
                Some(end) => self.layout(process).further_thread(
                    event.tid,
                    (end.0, stack_size),
                    pointer.0,
                )?,
                None => self.layout(process).first_thread(pointer.0)?,
            },
            (Body::Kernel(kernel), process) => self.kernel(event, kernel, process),
            (Body::Program(program), process) => {
                self.define(program);
                if let Some(process) = process {
                    self.program(program, (process, event.tid), &mut placement)?;
                }
            }
            (Body::Measurement(MeasurementEvent::Sample { .. }), Some(process)) => {
                placement
                    .thread
                    .into_iter()
                    .for_each(|thread| self.sample(process, thread, event.tid));
            }
            (Body::Measurement(_) | Body::Unknown { .. }, _) => {}
        }
        Ok(placement)
    }

    fn layout(&mut self, process: ProcessId) -> Layout<'_> {
        let Self { tasks, descriptions, numbering, out, has_stacks, .. } = self;
        Layout {
            process,
            live: tasks.process(process),
            descriptions,
            numbering,
            out,
            has_stacks: *has_stacks,
        }
    }

    /// Notes whom the numbers in the next record's details stand for.
    fn sample(&mut self, process: ProcessId, thread: ThreadId, tid: u32) {
        let Self { tasks, out, .. } = self;
        let (anonymous, space) = (
            tasks.process(process).mappings.anonymous(process, out),
            out.catalogue.process(process).space,
        );
        let known = out.catalogue.sampled.entry((space.0, tid)).or_default();
        if known.last().is_none_or(|last| last.thread != thread) {
            known.push(Sampled { since: out.when.best, process, thread, anonymous });
        }
    }

    /// The process that the event is about. The first event about an address space adds it.
    fn subject(&mut self, event: &Event) -> Option<ProcessId> {
        use KernelEvent::*;
        let Body::Kernel(kernel) = &event.body else { return self.tasks.of_pid(event.pid) };
        let space = match *kernel {
            Switch { space, .. } | Loss { space, .. } => space?,
            ProcessStart { space, .. }
            | ProcessEnd { space }
            | ThreadEnd { space }
            | Cgroup { space, .. }
            | Name { space, .. }
            | Mapping { space, .. }
            | Map { space, .. }
            | Unmap { space, .. }
            | PageTable { space, .. }
            | PageTableFree { space, .. }
            | ThreadMemory { space, .. }
            | Snapshot { space } => space,
            _ => return self.tasks.of_pid(event.pid),
        };
        self.tasks.of_space(space).or_else(|| {
            let process = self.tasks.add_process(space, event.pid, &mut self.out);
            if self.has_had_gap && !matches!(kernel, ProcessStart { .. }) {
                self.tasks.lose(process, Missing::UntilEnd, &mut self.out);
            }
            Some(process)
        })
    }

    fn kernel(&mut self, event: &Event, kernel: &KernelEvent, process: Option<ProcessId>) {
        let Self { tasks, out, .. } = self;
        match (kernel, process) {
            _ if memory::is_too_large(kernel) => {
                out.catalogue.notice("Events about more than 16 GiB at once were left out.");
                self.lost_events += 1;
            }
            (&KernelEvent::Map { vaddr, paddr, size, mut origin, huge, .. }, Some(process)) => {
                if origin == Origin::Fresh && event.tid == 0 {
                    if huge {
                        self.preparations.note_collapsed(process, out.when.best);
                    } else if self.preparations.was_taken_away(process, paddr.frame()) {
                        // A collapse has been given up.
                        origin = Origin::Existing;
                    }
                }
                let run = PageRun { process, vaddr, paddr, size };
                let pause = tasks.known_thread((process, event.tid)).map(|it| it.pause.clone());
                let start = || {
                    self.preparations.start(
                        (paddr.frame(), size),
                        out.when,
                        pause.unwrap_or_default(),
                    )
                };
                let start = (origin == Origin::Fresh).then(start).flatten();
                let live = tasks.process(process);
                live.statics.note_pages(vaddr, size, false);
                live.mappings.map(run, origin, start, out);
            }
            (&KernelEvent::Unmap { vaddr, paddr, size, .. }, Some(process)) => {
                tasks.process(process).statics.note_pages(vaddr, size, true);
                let is_by_another = event.tid == 0;
                if is_by_another {
                    self.preparations.note_taken_away(process, paddr.frame(), size);
                }
                memory::unmap(PageRun { process, vaddr, paddr, size }, is_by_another, out);
            }
            (KernelEvent::Session(session), _) => self.session(session),
            (&KernelEvent::Switch { cpu, .. }, _) => self.switch(cpu, event, process),
            (&KernelEvent::ProcessStart { parent, ref name, cause, tracer, .. }, Some(process)) => {
                let known = &mut out.catalogue.processes[process.index()];
                known.pid = event.pid;
                known.parent = parent;
                known.tracer = tracer;
                self.rename(process, event.tid, name, true);
                self.start(process, event, parent, cause);
            }
            (KernelEvent::ProcessEnd { .. }, Some(process)) => {
                commands::end(tasks, process, out);
                tasks.end_process(process, out);
            }
            (KernelEvent::ThreadEnd { .. }, Some(process)) if event.tid != 0 => {
                tasks.end_thread(process, event.tid, out);
            }
            (KernelEvent::Name { name, .. }, Some(process)) => {
                let is_main = event.tid == out.catalogue.process(process).pid;
                self.rename(process, event.tid, name, is_main);
            }
            (KernelEvent::Cgroup { path, .. }, Some(process)) => {
                let number = || self.numbering.cgroup(&mut out.catalogue, path);
                enter_cgroup(process, (!path.is_empty()).then(number), out);
            }
            (&KernelEvent::Loss { count, scope, .. }, _) => {
                self.lost_events = self.lost_events.saturating_add(count);
                match (scope, process) {
                    (LossScope::Memory, Some(id)) => tasks.lose(id, Missing::UntilSnapshot, out),
                    (LossScope::Memory, None) => {
                        tasks.lose_all(Missing::UntilSnapshot, out);
                        self.cpus.forget(out);
                    }
                    (LossScope::Switches, _) => self.cpus.forget(out),
                    (LossScope::Nothing, _) => {}
                }
            }
            (KernelEvent::Snapshot { .. }, Some(process)) => tasks.snapshot(process, out),
            (KernelEvent::Device { device, name }, _) => {
                out.catalogue.devices.insert(*device, name.clone());
            }
            (KernelEvent::Notice { text }, _) => out.catalogue.notice(text),
            (KernelEvent::Unfollowed(why), _) => {
                out.catalogue.unfollowed.add(event.pid, why);
                // One process may be missed for several causes.
                let is_counted = process.is_some_and(|id| {
                    mem::replace(&mut out.catalogue.processes[id.index()].is_unfollowed, true)
                });
                self.unfollowed_processes += u64::from(!is_counted);
            }
            // The import of samples names single frames, and would fill memory with changes at time 0.
            (
                KernelEvent::KernelMemory {
                    paddr,
                    size: PAGE_SIZE,
                    purpose: Purpose::Named(name),
                    ..
                },
                _,
            ) if self.alignment == Alignment::ByIndices => {
                let kind = self.numbering.kernel_kind(&mut out.catalogue, name);
                out.at_earliest(Change::SampledByKernel { frame: paddr.frame(), kind });
            }
            (&KernelEvent::Dma { action, device, direction, paddr: start, size }, _) => {
                let (end, noted) = (PhysAddr(start.0.saturating_add(size)), out.when.noted);
                out.emit(
                    out.when.best,
                    Change::Dma { action, device, direction, start, end, noted },
                );
            }
            _ => {
                self.kernel_frames.compile(kernel, &mut self.preparations, &mut self.numbering, out)
            }
        }
    }

    fn session(&mut self, session: &Session) {
        if self.out.catalogue.session.is_some() {
            return;
        }
        self.out.catalogue.session = Some(session.clone());
        self.preparations.sees_kernel = session.has_kernel_frames;
        if session.whole_system {
            self.out.at_latest(Change::WholeSystem);
        }
        if session.cpus > 0 {
            self.cpus = Cpus::new(session.cpus, &mut self.out);
        }
    }

    fn switch(&mut self, cpu: u16, event: &Event, process: Option<ProcessId>) {
        let now = self.out.when.best;
        if let Some(last) = self.cpus.thread_on(cpu).and_then(|it| self.tasks.known_thread(it)) {
            last.pause = now..now;
        }
        // In `exec`, a process has an address space that is not followed yet.
        let is_whole_system = self.catalogue().session().is_some_and(|it| it.whole_system);
        let in_exec = || self.tasks.of_pid(event.pid).filter(|_| is_whole_system && event.pid != 0);
        let runner = match process.or_else(in_exec) {
            Some(process) => {
                let thread = self.tasks.thread((process, event.tid), false, &mut self.out);
                thread.pause.end = now;
                Some(Runner::Thread(process, thread.id))
            }
            // Earlier hooks did not report a switch from the idle task to a process they do not follow.
            None => {
                let sees_all = self
                    .catalogue()
                    .session()
                    .is_some_and(|it| it.whole_system || it.names_strangers);
                (event.pid != 0 || !sees_all).then_some(Runner::Unfollowed { pid: event.pid })
            }
        };
        self.cpus.switch(cpu, runner, event.tid, &mut self.out);
    }

    fn rename(&mut self, process: ProcessId, tid: u32, name: &str, is_main: bool) {
        if is_main {
            let program = self.out.catalogue.program_named(name);
            let known = &mut self.out.catalogue.processes[process.index()];
            known.name = name.into();
            known.program = program;
        }
        if tid != 0 {
            let thread = self.tasks.thread((process, tid), false, &mut self.out).id;
            self.out.catalogue.threads[thread.index()].name = name.into();
        }
    }

    fn start(&mut self, process: ProcessId, event: &Event, parent: u32, cause: Birth) {
        let Self { tasks, out, .. } = self;
        tasks.give_pid(event.pid, process);
        commands::inherit(tasks, process, tasks.of_pid(parent), out);
        match cause {
            Birth::Existing if self.cpus.is_empty() => {}
            Birth::Existing => tasks.await_listing(process, out),
            Birth::Fork => {
                let parent = tasks.of_pid(parent).filter(|&id| id != process);
                let Some(parent) = parent else { return };
                let own = tasks.process(parent);
                if !(own.heap.is_empty() && own.statics.is_empty()) {
                    let (heap, mut statics) = (own.heap.clone(), own.statics.clone());
                    let change = ObjectChange::Inherit { parent };
                    out.at_latest(Change::Object { process, change });
                    statics.fork(process, out);
                    tasks.process(process).heap = heap;
                    tasks.process(process).statics = statics;
                }
            }
            Birth::Exec => {
                if let Some(cpu) = self.cpus.running(event.tid) {
                    self.switch(cpu, event, Some(process));
                }
            }
        }
    }
}
