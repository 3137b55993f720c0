//! Made-up captures with known answers, for tests and benchmarks.

use std::path::Path;

use hmtt_capture::{CacheModel, CardKind, Manifest, Writer};
use hmtt_protocol::event::{
    Allocator, Birth, Body, DmaAction, DmaDirection, Event, KernelEvent, Mapping, NameId, Origin,
    ProgramEvent, Session, StackFrame, StackId,
};
use hmtt_protocol::{
    BusRecord, Cycles, Mark, MarkerWindow, Nanos, Op, PhysAddr, SpaceId, VirtAddr,
};

use crate::error::Error;
use crate::query::{Options, Trace};

/// A thread of a made-up process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Task {
    pub space: SpaceId,
    pub pid: u32,
    pub tid: u32,
}

impl Task {
    /// For events that concern no process.
    pub const NONE: Self = Self { space: SpaceId(0), pid: 0, tid: 0 };

    pub fn thread(self, tid: u32) -> Self {
        Self { tid, ..self }
    }
}

/// Plays a machine, its daemon and a card whose cycles are nanoseconds. Each event keeps
/// [`Self::QUIET`] cycles to itself on either side, so that no access is near enough to be in doubt.
pub struct Synthetic {
    pub records: Vec<BusRecord>,
    pub events: Vec<Event>,
    /// The present bus time.
    pub cycle: u64,
    /// Cycles from one access to the next.
    pub pace: u64,
    sequence: u64,
    numbered: u32,
}

impl Default for Synthetic {
    fn default() -> Self {
        Self::new(1)
    }
}

impl Synthetic {
    pub const WINDOW: MarkerWindow =
        MarkerWindow { base: PhysAddr(0x7000_0000), size: 1 << 20, channel_mask: 0 };
    /// Kernel time at cycle 0.
    pub const EPOCH: u64 = 5_000_000_000;
    pub const QUIET: u64 = 1000;

    /// A machine with `cpus` idle CPUs, all of whose processes are followed.
    pub fn new(cpus: u16) -> Self {
        let (records, events) = (Vec::new(), Vec::new());
        let mut this = Self { records, events, cycle: 0, pace: 10, sequence: 0, numbered: 0 };
        let session = Session {
            host: "synthetic".into(),
            cpus,
            whole_system: true,
            window: Some(Self::WINDOW),
            ..Session::default()
        };
        this.event(Task::NONE, Body::Kernel(KernelEvent::Session(Box::new(session))), false);
        (0..cpus).for_each(|cpu| this.idle(cpu));
        this
    }

    pub fn event(&mut self, task: Task, body: Body, marked: bool) {
        self.cycle += Self::QUIET;
        let mark = marked.then_some(Mark { stream: 0, sequence: self.sequence });
        if let Some(mark) = mark {
            self.sequence += 1;
            self.records.push(BusRecord::new(
                Cycles(self.cycle),
                Self::WINDOW.address(mark),
                Op::Read,
            ));
        }
        let (time, span) = (Nanos(Self::EPOCH + self.cycle), Nanos(0));
        self.events.push(Event { time, span, pid: task.pid, tid: task.tid, mark, body });
        self.cycle += Self::QUIET;
    }

    /// With a marker.
    pub fn kernel(&mut self, task: Task, event: KernelEvent) {
        self.event(task, Body::Kernel(event), true);
    }

    /// Without a marker.
    pub fn program(&mut self, task: Task, event: ProgramEvent) {
        self.event(task, Body::Program(event), false);
    }

    pub fn clock(&mut self) {
        self.kernel(Task::NONE, KernelEvent::Clock);
    }

    /// Starts a process, and runs it on CPU 0.
    pub fn process(&mut self, pid: u32, name: &str) -> Task {
        let task = Task { space: SpaceId(self.number()), pid, tid: pid };
        let (space, name, cause) = (task.space, name.into(), Birth::Exec);
        self.kernel(
            task,
            KernelEvent::ProcessStart { space, parent: 1, name, cause, tracer: false },
        );
        self.run(0, task);
        task
    }

    pub fn cgroup(&mut self, task: Task, path: &str) {
        self.kernel(task, KernelEvent::Cgroup { space: task.space, path: path.into() });
    }

    pub fn run(&mut self, cpu: u16, task: Task) {
        self.kernel(task, KernelEvent::Switch { cpu, space: Some(task.space) });
    }

    pub fn idle(&mut self, cpu: u16) {
        self.kernel(Task::NONE, KernelEvent::Switch { cpu, space: None });
    }

    /// Declares a private, writable mapping. Pages outside any are in one called `[anon]`.
    pub fn mapping(&mut self, task: Task, vaddr: u64, size: u64, name: &str) {
        let mapping = Box::new(Mapping { name: name.into(), writable: true, ..Mapping::default() });
        let (space, vaddr) = (task.space, VirtAddr(vaddr));
        self.kernel(task, KernelEvent::Mapping { space, vaddr, size, mapping });
    }

    /// Maps anonymous frames that need no preparation.
    pub fn map(&mut self, task: Task, vaddr: u64, paddr: u64, size: u64) {
        self.map_from(task, vaddr, paddr, size, Origin::Existing);
    }

    pub fn map_from(&mut self, task: Task, vaddr: u64, paddr: u64, size: u64, origin: Origin) {
        let (space, vaddr, paddr) = (task.space, VirtAddr(vaddr), PhysAddr(paddr));
        self.kernel(task, KernelEvent::Map { space, vaddr, paddr, size, huge: false, origin });
    }

    pub fn unmap(&mut self, task: Task, vaddr: u64, paddr: u64, size: u64) {
        let (space, vaddr, paddr) = (task.space, VirtAddr(vaddr), PhysAddr(paddr));
        self.kernel(task, KernelEvent::Unmap { space, vaddr, paddr, size });
    }

    /// A step in the life of a buffer of device 1.
    pub fn dma(&mut self, action: DmaAction, direction: DmaDirection, paddr: u64, size: u64) {
        let paddr = PhysAddr(paddr);
        self.kernel(Task::NONE, KernelEvent::Dma { action, device: 1, direction, paddr, size });
    }

    /// Defines a stack of these functions, innermost first, each at line 1 of `<function>.c`.
    pub fn stack(&mut self, functions: &[&str]) -> StackId {
        let stack = StackId(self.number());
        let frame = |function: &&str| StackFrame {
            module: "/bin/synthetic".into(),
            function: Some((*function).into()),
            source: Some((format!("{function}.c"), 1)),
            ..StackFrame::default()
        };
        let frames = functions.iter().map(frame).collect();
        self.program(Task::NONE, ProgramEvent::Stack { stack, frames, site: 0 });
        stack
    }

    pub fn name(&mut self, text: &str) -> NameId {
        let name = NameId(self.number());
        self.program(Task::NONE, ProgramEvent::Name { name, text: text.into() });
        name
    }

    pub fn alloc(&mut self, task: Task, vaddr: u64, size: u64, stack: StackId) {
        let (vaddr, allocator) = (VirtAddr(vaddr), Allocator::Heap);
        self.program(task, ProgramEvent::Alloc { vaddr, size, stack, allocator });
    }

    pub fn free(&mut self, task: Task, vaddr: u64) {
        let (vaddr, allocator) = (VirtAddr(vaddr), Allocator::Heap);
        self.program(task, ProgramEvent::Free { vaddr, size: 0, allocator });
    }

    pub fn name_range(&mut self, task: Task, vaddr: u64, size: u64, text: &str) {
        let name = self.name(text);
        self.program(
            task,
            ProgramEvent::NameRange { vaddr: VirtAddr(vaddr), size, name, is_heap: false },
        );
    }

    pub fn begin_region(&mut self, task: Task, text: &str) {
        let name = self.name(text);
        self.event(task, Body::Program(ProgramEvent::RegionBegin { name }), true);
    }

    pub fn end_region(&mut self, task: Task) {
        self.event(task, Body::Program(ProgramEvent::RegionEnd), true);
    }

    #[inline]
    pub fn access(&mut self, paddr: u64, op: Op) {
        self.records.push(BusRecord::new(Cycles(self.cycle), PhysAddr(paddr), op));
        self.cycle += self.pace;
    }

    pub fn read(&mut self, paddr: u64) {
        self.access(paddr, Op::Read);
    }

    pub fn write(&mut self, paddr: u64) {
        self.access(paddr, Op::Write);
    }

    pub fn wait(&mut self, cycles: u64) {
        self.cycle += cycles;
    }

    /// Opens what has been played so far, from a capture that goes with the trace.
    pub fn trace(&self, options: &Options) -> Result<Trace, Error> {
        let scratch = tempfile::tempdir()?;
        self.save_with_walks(scratch.path())?;
        let trace = Trace::open(scratch.path(), options)?;
        Ok(Trace { _scratch: Some(scratch), ..trace })
    }

    /// Writes a finished capture into a new directory.
    pub fn save(&self, directory: &Path) -> Result<(), Error> {
        let writer = Self::create(directory)?;
        self.write_to(&writer)?;
        self.finish(&writer)
    }

    /// The same, as of a run with `--tlb`, so that reads of page tables count as walks.
    pub fn save_with_walks(&self, directory: &Path) -> Result<(), Error> {
        let writer = Self::create_with(directory, vec![Manifest::MODELLED_TLB.into()])?;
        self.write_to(&writer)?;
        self.finish(&writer)
    }

    /// Starts a capture too large to hold: see [`Self::move_to`] and [`Self::finish`].
    pub fn create(directory: &Path) -> Result<Writer, Error> {
        Self::create_with(directory, Vec::new())
    }

    fn create_with(directory: &Path, notes: Vec<String>) -> Result<Writer, Error> {
        let cache = CacheModel { size: 8 << 20, ways: 16 };
        Ok(Writer::create(
            directory,
            Manifest { notes, ..Manifest::new(CardKind::Virtual { cache }) },
        )?)
    }

    /// Writes what has been played so far, and forgets it.
    pub fn move_to(&mut self, writer: &Writer) -> Result<(), Error> {
        self.write_to(writer)?;
        self.records.clear();
        self.events.clear();
        Ok(())
    }

    fn write_to(&self, writer: &Writer) -> Result<(), Error> {
        writer.bus().write(&self.records)?;
        Ok(writer.events().write(&self.events)?)
    }

    /// Ends with an event, as a daemon does: nothing is known of what follows the last one.
    pub fn finish(&self, writer: &Writer) -> Result<(), Error> {
        let mut last = Self { records: Vec::new(), events: Vec::new(), ..*self };
        last.clock();
        last.write_to(writer)?;
        Ok(writer.finish()?)
    }

    fn number(&mut self) -> u32 {
        self.numbered += 1;
        self.numbered
    }
}
