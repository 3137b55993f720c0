//! Turns one ring's records into events.

use std::path::Path;
use std::sync::Arc;

use hmtt_protocol::event::{
    Allocator, Body, CardRequest, Event, LockKind, ProgramEvent, StackFrame, StackId,
};
use hmtt_protocol::{Mark, Nanos, VirtAddr};
use hmtt_ring_abi::{
    Kind, MAX_MODULES, MAX_SOURCES, MAX_STACK_FRAMES, MAX_STACKS, MODULE_SHIFT, SOURCE_MODULE, Tag,
    detail,
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::clock::Clock;
use super::counters::Readings;
use super::definitions::{Definitions, Frame, NamedModule};
use super::ring::{Corrupt, Drops, Note, Ring, text};
use super::sources;
use crate::addresses::clipped;
use crate::names::Code;

pub struct Decoder {
    pid: u32,
    tid: u32,
    /// In a pid namespace of the process's own: the daemon's number for each of its threads.
    threads: Option<FxHashMap<u32, u32>>,
    code: Code,
    /// By the ring's own numbers.
    modules: Vec<Segment>,
    stacks: Vec<StackId>,
    sources: Vec<Arc<StackFrame>>,
    readings: Readings,
    last_time: Nanos,
    pub next_mark: Option<Mark>,
}

/// Part of a module, as the program describes it. The path is shown, but never opened.
struct Segment {
    path: String,
    /// An address less its file offset.
    bias: u64,
    /// From its first frame on, with the file that is really there.
    module: Option<Arc<NamedModule>>,
}

struct Context<'a> {
    clock: &'a Clock,
    definitions: &'a mut Definitions,
    events: &'a mut Vec<Event>,
    /// Where the last record's event lies, if it is a `Free` that can still be taken back.
    last_free: Option<usize>,
    /// No record follows this one, so its thread may be waiting for us to read it.
    is_last: bool,
}

impl Decoder {
    pub fn new(pid: u32, own_pid: u32) -> Self {
        Self {
            pid,
            tid: pid,
            threads: (pid != own_pid).then(FxHashMap::default),
            code: Code::of(pid),
            modules: Vec::new(),
            stacks: Vec::new(),
            sources: Vec::new(),
            readings: Readings::default(),
            last_time: Nanos(0),
            next_mark: None,
        }
    }

    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// Returns whether the ring is intact.
    pub fn drain(
        &mut self,
        ring: &mut Ring,
        clock: &Clock,
        definitions: &mut Definitions,
        events: &mut Vec<Event>,
    ) -> bool {
        if ring.is_empty() {
            return true;
        }
        self.last_time = self.last_time.max(definitions.since);
        let mut context = Context { clock, definitions, events, last_free: None, is_last: false };
        let outcome = self.read(ring, &mut context);
        ring.release();
        outcome.is_ok()
    }

    /// To be called after a drain. No drop was earlier than `since`.
    pub fn loss(&mut self, drops: Drops, clock: &Clock, since: Nanos) -> Event {
        if drops.note.as_ref().is_none_or(|note| note.lost.regions) {
            self.readings.forget_open();
        }
        let Some(Note { lost, tid, stamps }) = drops.note else {
            return unexplained_loss(self.pid, drops.count, since, clock.latest());
        };
        let [first, last] = stamps.map(|stamp| clock.time(stamp).max(since));
        Event {
            time: last,
            span: Nanos(last.0.saturating_sub(first.0)),
            pid: self.pid,
            tid: self.thread(tid).unwrap_or(0),
            mark: None,
            body: Body::Program(ProgramEvent::Loss { count: drops.count, lost: Some(lost.into()) }),
        }
    }

    /// The process may give their numbers to new threads.
    pub fn forget_threads(&mut self, ended: &FxHashSet<u32>) {
        if let Some(threads) = &mut self.threads {
            threads.retain(|_, tid| *tid != 0 && !ended.contains(tid));
        }
    }

    fn read(&mut self, ring: &mut Ring, context: &mut Context) -> Result<(), Corrupt> {
        let mut words = [0; _];
        context.events.reserve(ring.most_records());
        loop {
            self.read_heap(ring, context);
            let Some((tag, stamp)) = ring.next(&mut words)? else { return Ok(()) };
            context.is_last = ring.is_empty();
            self.decode(tag, stamp, &words[..tag.words.into()], context)?;
        }
    }

    /// Does what [`Self::decode`] would, for the unmarked records of `malloc` and `free` that
    /// come next. They are nearly all records, so they get a loop that makes no call.
    #[inline(never)]
    fn read_heap(&mut self, ring: &mut Ring, context: &mut Context) {
        const ALLOC: u64 = Tag { words: 2, ..Tag::new(Kind::Alloc, detail::HEAP, 0) }.to_word();
        const FREE: u64 = Tag { words: 1, ..Tag::new(Kind::Free, detail::HEAP, 0) }.to_word();

        let Self { last_time: mut time, pid, tid, .. } = *self;
        let (stacks, clock, first) = (&self.stacks[..], *context.clock, context.events.len());
        let (room, mut count, mut is_free) = (context.events.spare_capacity_mut(), 0, false);
        ring.take_short(|[tag, stamp, address, size]| {
            let place = room.get_mut(count)?;
            let mut put = |event| {
                time = time.max(clock.time(stamp));
                let body = Body::Program(event);
                place.write(Event { time, span: Nanos(0), pid, tid, mark: None, body });
            };
            let allocator = Allocator::Heap;
            if tag == FREE {
                put(ProgramEvent::Free { vaddr: clipped(address, 0).0, size: 0, allocator });
            } else if tag & u64::from(u32::MAX) == ALLOC {
                let stack = *stacks.get(((tag >> u32::BITS) as usize).wrapping_sub(1))?;
                let (vaddr, size) = clipped(address, size);
                put(ProgramEvent::Alloc { vaddr, size, stack, allocator });
            } else {
                return None;
            }
            (count, is_free) = (count + 1, tag == FREE);
            Some(if is_free { 3 } else { 4 })
        });
        if count > 0 {
            // SAFETY: so many events have been written behind the others.
            unsafe { context.events.set_len(first + count) };
            context.last_free = is_free.then_some(first + count - 1);
            self.last_time = time;
        }
    }

    /// Each arm has an `add` of its own, so that the event is built where it will lie.
    #[inline(always)]
    fn decode(
        &mut self,
        tag: Tag,
        stamp: u64,
        words: &[u64],
        context: &mut Context,
    ) -> Result<(), Corrupt> {
        match (tag.kind, words) {
            (Kind::Alloc | Kind::Restore, &[address, size]) => {
                let ((vaddr, size), stack) = (clipped(address, size), self.stack(tag, context)?);
                let event = ProgramEvent::Alloc { vaddr, size, stack, allocator: allocator(tag)? };
                self.add(tag, stamp, event, context)
            }
            (Kind::Free, &[address, ref size @ ..]) => {
                let (vaddr, size) = clipped(address, size.first().copied().unwrap_or(0));
                let event = ProgramEvent::Free { vaddr, size, allocator: allocator(tag)? };
                self.add(tag, stamp, event, context)
            }
            (Kind::Lock, &[address, ref wait @ ..]) => {
                let (wait_ns, holder) = match *wait {
                    [ticks, holder] => {
                        (context.clock.duration(ticks).max(1), self.thread(holder as u32))
                    }
                    _ => (0, None),
                };
                let (kind, stack) = (lock_kind(tag)?, self.stack(tag, context)?);
                let event =
                    ProgramEvent::Lock { vaddr: VirtAddr(address), kind, wait_ns, holder, stack };
                self.add(tag, stamp, event, context)
            }
            (Kind::Unlock, &[address]) => {
                self.add(tag, stamp, ProgramEvent::Unlock { vaddr: VirtAddr(address) }, context)
            }
            (Kind::FunctionEnter, []) => {
                let function = self.stack(tag, context)?;
                self.add(tag, stamp, ProgramEvent::FunctionEnter { function }, context)
            }
            (Kind::FunctionExit, []) => self.add(tag, stamp, ProgramEvent::FunctionExit, context),
            _ => match self.decode_rare(tag, words, context)? {
                Some(event) => self.add(tag, stamp, event, context),
                None => Ok(()),
            },
        }
    }

    #[inline(always)]
    fn add(
        &mut self,
        tag: Tag,
        stamp: u64,
        event: ProgramEvent,
        context: &mut Context,
    ) -> Result<(), Corrupt> {
        let free = context.last_free.take();
        if let (Kind::Restore, false, Some(free)) = (tag.kind, tag.marked, free) {
            context.events.remove(free);
            return Ok(());
        }
        let mut mark = None;
        if tag.marked {
            let next = self.next_mark.as_mut().ok_or(Corrupt)?;
            mark = Some(*next);
            next.sequence += 1;
        } else if tag.kind == Kind::Free {
            context.last_free = Some(context.events.len());
        }
        self.last_time = self.last_time.max(context.clock.time(stamp));
        let Self { last_time: time, pid, tid, .. } = *self;
        let build = || Event { time, span: Nanos(0), pid, tid, mark, body: Body::Program(event) };
        context.events.extend(std::iter::once_with(build));
        Ok(())
    }

    /// `None` for a record that only defines something.
    #[inline(never)]
    fn decode_rare(
        &mut self,
        tag: Tag,
        words: &[u64],
        context: &mut Context,
    ) -> Result<Option<ProgramEvent>, Corrupt> {
        let mut name = |words| context.definitions.name(&text(words), context.events);
        Ok(Some(match (tag.kind, words) {
            (Kind::NameRange, &[address, size, ref text @ ..]) => {
                let (vaddr, size) = clipped(address, size);
                ProgramEvent::NameRange {
                    vaddr,
                    size,
                    name: name(text),
                    is_heap: tag.detail == detail::POOL,
                }
            }
            (Kind::Sensitive, &[address, size, ref text @ ..]) => {
                let (vaddr, size) = clipped(address, size);
                ProgramEvent::Sensitive { vaddr, size, name: name(text) }
            }
            (Kind::RegionBegin, text) => {
                self.readings.region = name(text);
                ProgramEvent::RegionBegin { name: self.readings.region }
            }
            (Kind::RegionEnd, []) => ProgramEvent::RegionEnd,
            (Kind::RegionCoversChildren, []) => ProgramEvent::RegionCoversChildren,
            (Kind::Tag, &[value]) => ProgramEvent::Tag { value },
            (Kind::Send, &[message, bytes, ref text @ ..]) => {
                ProgramEvent::Send { channel: name(text), message, bytes }
            }
            (Kind::Receive, &[message, bytes, ref text @ ..]) => {
                ProgramEvent::Receive { channel: name(text), message, bytes }
            }
            (Kind::CardStart, []) => ProgramEvent::Card(CardRequest::Start),
            (Kind::CardPause, []) => ProgramEvent::Card(CardRequest::Pause),
            (Kind::CardStop, []) => ProgramEvent::Card(CardRequest::Stop),
            (Kind::Code, &[start, ref pieces @ ..]) => ProgramEvent::Compiled(
                sources::compiled(start, pieces, &self.sources).ok_or(Corrupt)?.into(),
            ),
            _ => return self.define(tag, words, context).map(|()| None),
        }))
    }

    fn define(&mut self, tag: Tag, words: &[u64], context: &mut Context) -> Result<(), Corrupt> {
        match (tag.kind, words) {
            (Kind::Thread, []) => {
                self.tid = self.thread(tag.number).unwrap_or(0);
                self.readings.forget_open();
            }
            (Kind::Module, &[bias, ref path @ ..]) if tag.number as usize <= MAX_MODULES => {
                let path = String::from_utf8_lossy(&text(path)).into_owned();
                renumber(&mut self.modules, tag.number, Segment { path, bias, module: None })?;
            }
            (Kind::Stack, frames)
                if frames.len() <= MAX_STACK_FRAMES && tag.number <= MAX_STACKS =>
            {
                let frames = frames.iter().map(|word| self.frame(*word, context));
                let frames: Vec<Frame> = frames.collect::<Option<_>>().ok_or(Corrupt)?;
                let stack = context.definitions.stack(&frames, context.events);
                renumber(&mut self.stacks, tag.number, stack)?;
            }
            (Kind::Source, words) if tag.number as usize <= MAX_SOURCES => {
                let source = context.definitions.source(words).ok_or(Corrupt)?;
                renumber(&mut self.sources, tag.number, source)?;
            }
            (Kind::OtherPython, []) => context.definitions.note_other_python(tag.number),
            (Kind::Counter, reading) => {
                let define = |name: &str| context.definitions.name(name.as_bytes(), context.events);
                let body = self.readings.take(tag, reading, define)?.map(Body::Measurement);
                context.events.extend(body.map(|body| self.unmarked(body)));
            }
            _ => return Err(Corrupt),
        }
        Ok(())
    }

    fn unmarked(&self, body: Body) -> Event {
        let Self { last_time: time, pid, tid, .. } = *self;
        Event { time, span: Nanos(0), pid, tid, mark: None, body }
    }

    fn frame(&mut self, word: u64, context: &mut Context) -> Option<Frame> {
        let address = word & ((1 << MODULE_SHIFT) - 1);
        if word >> MODULE_SHIFT == SOURCE_MODULE {
            return self
                .sources
                .get((address as usize).wrapping_sub(1))
                .cloned()
                .map(Frame::Source);
        }
        let Some(Segment { path, bias, module }) =
            self.modules.get_mut(((word >> MODULE_SHIFT) as usize).wrapping_sub(1))
        else {
            return Some(Frame::Native { address, module: None, file_offset: 0 });
        };
        // The call is the instruction before the one that it returns to.
        let call = address.wrapping_sub(1);
        let module = module.get_or_insert_with(|| {
            let file = self.code.find(call, *bias, Path::new(path), context.is_last);
            context.definitions.module(path.clone(), file)
        });
        let file_offset = call.wrapping_sub(*bias);
        Some(Frame::Native { address, module: Some(module.clone()), file_offset })
    }

    #[inline]
    fn stack(&self, tag: Tag, context: &mut Context) -> Result<StackId, Corrupt> {
        match tag.number.checked_sub(1) {
            Some(index) => self.stacks.get(index as usize).copied().ok_or(Corrupt),
            None => Ok(context.definitions.stack(&[], context.events)),
        }
    }

    /// The daemon's number for a thread that the process calls `own`.
    fn thread(&mut self, own: u32) -> Option<u32> {
        let Some(threads) = self.threads.as_mut().filter(|_| own != 0) else {
            return (own != 0).then_some(own);
        };
        if !threads.contains_key(&own) {
            let tasks = procfs::process::Process::new(self.pid as i32).and_then(|it| it.tasks());
            let numbers = tasks.into_iter().flatten().flatten().filter_map(|task| {
                Some((*task.status().ok()?.nspid?.last()? as u32, task.tid as u32))
            });
            threads.extend(numbers);
        }
        // One that has ended is not looked for again.
        Some(*threads.entry(own).or_insert(0)).filter(|tid| *tid != 0)
    }
}

/// Events that may have changed anything, in any thread.
pub fn unexplained_loss(pid: u32, count: u64, since: Nanos, time: Nanos) -> Event {
    let span = Nanos(time.0.saturating_sub(since.0));
    let body = Body::Program(ProgramEvent::Loss { count, lost: None });
    Event { time, span, pid, tid: 0, mark: None, body }
}

/// A ring numbers its definitions from 1, and starts again when it forgets them.
fn renumber<T>(table: &mut Vec<T>, number: u32, value: T) -> Result<(), Corrupt> {
    let index = (number as usize).checked_sub(1).filter(|index| *index <= table.len());
    table.truncate(index.ok_or(Corrupt)?);
    table.push(value);
    Ok(())
}

fn allocator(tag: Tag) -> Result<Allocator, Corrupt> {
    match tag.detail {
        detail::HEAP => Ok(Allocator::Heap),
        detail::MMAP => Ok(Allocator::Mmap),
        detail::POOL => Ok(Allocator::Pool),
        _ => Err(Corrupt),
    }
}

fn lock_kind(tag: Tag) -> Result<LockKind, Corrupt> {
    match tag.detail {
        detail::MUTEX => Ok(LockKind::Mutex),
        detail::READ => Ok(LockKind::Read),
        detail::WRITE => Ok(LockKind::Write),
        detail::SPIN => Ok(LockKind::Spin),
        detail::CONDITION => Ok(LockKind::Condition),
        _ => Err(Corrupt),
    }
}
