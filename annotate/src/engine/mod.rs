//! Applies changes and judges records, in bus order.
//!
//! Records are cut into runs that lie in one frame. Most runs need one look at the frame table,
//! which is prefetched, and get one verdict for their reads and one for their writes.

mod activity;
mod frames;
mod judge;
mod lines;
mod objects;
mod runs;
mod table;

use std::ops::Range;

use hmtt_protocol::{BusRecord, MarkerWindow, Op, PAGE_SHIFT, PAGE_SIZE};
use serde::{Deserialize, Serialize};

use crate::align::Ties;
use crate::change::{Change, Changes, KernelUse, Owner, Step, Timed};
use crate::{Access, Candidate, Class, FrameUse, ObjectId, Source};
use activity::Activity;
use frames::{Frames, Outcome};
use judge::Judge;
pub(crate) use objects::Objects;
use objects::View;
use table::Slot;

/// The most records that one call takes: their accesses fit the second-level cache.
pub(crate) const STRETCH: usize = 1 << 10;
/// A run's slot is prefetched this many runs before its objects, and they as long before its turn.
const AHEAD: usize = 8;
/// When the kernel takes up to this many frames at once, it overwrites them.
const OVERWRITTEN_FRAMES: u64 = 512;

/// Consecutive records in one frame.
#[derive(Clone, Copy)]
pub(crate) struct Run<'a> {
    pub records: &'a [BusRecord],
    pub index: u64,
    pub writes: usize,
}

impl<'a> Run<'a> {
    /// Takes off the first record, and those after it that lie in `lines`.
    #[inline]
    fn split_off(&mut self, lines: u64) -> Run<'a> {
        let more = self.records.iter().skip(1).take_while(|record| lines::of(record) & lines != 0);
        self.take(1 + more.count())
    }

    #[inline]
    fn take(&mut self, count: usize) -> Run<'a> {
        let (records, rest) = self.records.split_at(count);
        let writes = records.iter().map(|record| record.word as usize & 1).sum();
        let front = Run { records, index: self.index, writes };
        *self = Run {
            records: rest,
            index: self.index + records.len() as u64,
            writes: self.writes - writes,
        };
        front
    }

    #[inline]
    pub fn reads(&self) -> usize {
        self.records.len() - self.writes
    }
}

pub(crate) trait Sink {
    /// False if only the state after the records matters.
    const WANTS_VERDICTS: bool = true;

    /// The verdicts are for the run's reads and for its writes. Their addresses are the page's.
    fn take(&mut self, run: Run, verdicts: &[Access; 2], candidates: &[Candidate]);
}

pub(crate) struct Ignore;

impl Sink for Ignore {
    const WANTS_VERDICTS: bool = false;

    fn take(&mut self, _: Run, _: &[Access; 2], _: &[Candidate]) {}
}

/// All that is known at one point of the trace, but for objects.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct State {
    frames: Frames,
    activity: Activity,
}

pub(crate) struct Engine {
    pub state: State,
    pub objects: Option<Objects>,
    ties: Ties,
    /// Frames of the marker window.
    window: Range<u64>,
    /// A tick is a millisecond.
    ticks_per_cycle: f64,
    candidates: Vec<Candidate>,
}

/// A page that holds a frame at some moment.
pub(crate) struct Holding {
    pub owner: Owner,
    pub is_sure: bool,
    pub object: Option<ObjectId>,
}

impl Engine {
    pub fn new(ties: Ties, ns_per_cycle: f64, wants_objects: bool) -> Self {
        let mut state = State::default();
        state.frames.evicts = ties == Ties::Markers;
        let (objects, ticks_per_cycle) = (wants_objects.then(Objects::default), ns_per_cycle / 1e6);
        Self { state, objects, ties, window: 0..0, ticks_per_cycle, candidates: Vec::new() }
    }

    pub fn set_window(&mut self, window: Option<MarkerWindow>) {
        self.window = window.map_or(0..0, |window| {
            window.base.frame().0..window.base.frame().0 + window.size / PAGE_SIZE
        });
    }

    /// About how many entries a snapshot would have.
    pub fn size(&self) -> usize {
        self.state.frames.len()
            + self.state.activity.len()
            + self.objects.as_ref().map_or(0, Objects::len)
    }

    /// The holders of `address`, and what the kernel uses its frame for.
    pub fn holdings(&self, address: u64) -> (Vec<Holding>, Option<KernelUse>) {
        let (State { frames, activity }, frame) = (&self.state, address >> PAGE_SHIFT);
        let line = lines::of(&BusRecord { word: address, ..BusRecord::default() });
        let slot = frames.table.get(frame);
        let holdings = frames.holders(frame, &slot, None).map(|holder| {
            let owner = holder.owner;
            let view =
                self.objects.as_ref().map(|objects| objects.view(owner.process, owner.page()));
            let object = view.and_then(|view| view.answer(line).0.object());
            Holding {
                owner,
                is_sure: holder.is_sure() && !activity.is_blind(owner.process),
                object,
            }
        });
        (holdings.collect(), frames.purposes.get(frame).map(|(purpose, _)| purpose))
    }

    #[inline]
    fn tick(&self, cycle: u64) -> u32 {
        (cycle as i64 as f64 * self.ticks_per_cycle) as u32
    }

    /// Applies the changes up to and including `last`.
    pub fn catch_up(&mut self, last: u64, changes: &mut impl Changes) {
        while let Some(&timed) = changes.peek().filter(|timed| timed.at <= last) {
            changes.skip();
            if let Some(Change::Hold { frame, .. }) = changes.coming().get(8).map(|it| it.change) {
                self.state.frames.table.prefetch(frame);
            }
            self.apply(timed);
        }
    }

    pub fn apply(&mut self, Timed { at, change }: Timed) {
        let tick = self.tick(at);
        let State { frames, activity } = &mut self.state;
        match change {
            Change::Hold { owner, frame, pages, step, noted } => {
                frames.tick = tick;
                for page in 0..u64::from(pages) {
                    self.hold(frame + page, owner.plus(page), step, noted);
                }
            }
            Change::Writable(mapping) => drop(frames.writable.insert(mapping)),
            Change::Purpose { frame, end, purpose: None } => {
                frames.purposes.remove(frame..end, |_, _| {})
            }
            Change::Purpose { frame, end, purpose: Some(purpose) } => {
                frames.purposes.insert(frame..end, purpose);
                if end - frame <= OVERWRITTEN_FRAMES {
                    (frame..end).for_each(|frame| self.clean(frame, u64::MAX));
                }
            }
            Change::TableFreed { frame } => frames.free_table(frame),
            Change::Dma { action, device, direction, start, end } => {
                frames.dma(action, device, direction, start, end);
            }
            Change::Run { who, count } => activity.run(who, count),
            Change::Blind { process, count } => activity.blind(process, count),
            Change::Unlisted { process, count } => activity.unlist(process, count),
            Change::WholeSystem => activity.is_whole_system = true,
            Change::Waver { process, thread, scope } => {
                activity.scope(process, thread, scope, false)
            }
            Change::Enter { process, thread, scope } => {
                activity.scope(process, thread, scope, true)
            }
            Change::Object { process, change } => {
                if let Some(objects) = &mut self.objects {
                    objects.change(process, change, |frame| {
                        let slot = frames.table.get(frame);
                        let mut own = frames.holders(frame, &slot, Some(process));
                        frames.evicts && own.any(|holder| frames.may_write(&holder))
                    });
                }
            }
            Change::End(process) => {
                activity.end(process);
                if let Some(objects) = &mut self.objects {
                    objects.end(process);
                }
            }
        }
    }

    fn hold(&mut self, frame: u64, owner: Owner, step: Step, noted: u64) {
        let outcome = self.state.frames.hold(frame, owner, step, noted);
        let Some(objects) = &mut self.objects else { return };
        if step == Step::Fresh {
            objects.clean(frame, u64::MAX);
        }
        match outcome {
            Outcome::Began => objects.map(owner, frame),
            Outcome::Ended { may_have_written } => objects.unmap(owner, frame, may_have_written),
            Outcome::Nothing => {}
        }
    }

    fn clean(&mut self, frame: u64, lines: u64) {
        self.state.frames.clean(frame, lines);
        if let Some(objects) = &mut self.objects {
            objects.clean(frame, lines);
        }
    }

    /// Judges up to [`STRETCH`] records, the first of which has `index`.
    pub fn annotate<S: Sink>(
        &mut self,
        records: &[BusRecord],
        index: u64,
        changes: &mut impl Changes,
        sink: &mut S,
    ) {
        let mut starts = [0; STRETCH + 1];
        let count = runs::find(records, &mut starts);
        let position = |number: usize| usize::from(starts[number] as u16);
        let frame = |number: usize| records[position(number)].word >> PAGE_SHIFT;
        // No change falls among the records before this position.
        let mut steady = 0;
        for ahead in 0..count + 2 * AHEAD {
            let behind = |steps: usize| Some(ahead.wrapping_sub(steps)).filter(|it| *it < count);
            let table = &self.state.frames.table;
            if ahead < count {
                table.prefetch(frame(ahead));
            }
            if let Some(objects) = self.objects.as_ref().filter(|_| S::WANTS_VERDICTS)
                && let Some(owner) = behind(AHEAD).and_then(|it| table.get(frame(it)).lone)
            {
                objects.warm(owner);
            }
            let Some(number) = behind(2 * AHEAD) else { continue };
            let (mut start, end) = (position(number), position(number + 1));
            let mut rest = Run {
                records: &records[start..end],
                index: index + start as u64,
                writes: ((starts[number + 1] >> 16) - (starts[number] >> 16)) as usize,
            };
            while start < end {
                if start == steady {
                    steady += self.catch_up_with(&records[start..], rest.index, changes);
                }
                let run = if end <= steady { rest } else { rest.take(steady - start) };
                start += run.records.len();
                self.annotate_run(frame(number), run, sink);
            }
        }
    }

    /// Applies what precedes the first of `records`, and returns how many no other change precedes.
    #[inline(never)]
    fn catch_up_with(
        &mut self,
        records: &[BusRecord],
        index: u64,
        changes: &mut impl Changes,
    ) -> usize {
        let is_indexed = self.ties == Ties::Indices;
        self.catch_up(if is_indexed { index } else { records[0].cycle.0 }, changes);
        match changes.peek() {
            Some(next) if is_indexed => records.len().min((next.at - index) as usize),
            Some(next) => 1 + records[1..].partition_point(|record| record.cycle.0 < next.at),
            None => records.len(),
        }
    }

    #[inline(always)]
    fn annotate_run<S: Sink>(&mut self, frame: u64, run: Run, sink: &mut S) {
        if self.window.contains(&frame) {
            return;
        }
        let State { frames, activity } = &self.state;
        let slot = frames.table.get(frame);
        match slot.lone {
            _ if !S::WANTS_VERDICTS => {
                if slot.has_detail
                    || self.objects.as_ref().is_some_and(|all| all.ghosts(frame).is_some())
                {
                    self.clean(frame, lines::of_all(run.records));
                }
            }
            Some(owner)
                if !slot.has_detail
                    && !owner.is_file()
                    && activity.is_clear()
                    && !self.is_reused(&slot, run) =>
            {
                let read = Access { frame: FrameUse::Private, ..judge::read_by(owner, activity) };
                let write =
                    Access { frame: FrameUse::Private, ..judge::evicted_from(owner, activity) };
                self.deliver(
                    frame,
                    run,
                    [read, if frames.evicts { write } else { read }],
                    false,
                    sink,
                );
            }
            _ => self.annotate_with_care(frame, run, sink),
        }
    }

    #[inline(always)]
    fn is_reused(&self, slot: &Slot, run: Run) -> bool {
        slot.reused_until != 0 && self.tick(run.records[0].cycle.0) < slot.reused_until
    }

    #[inline(never)]
    fn annotate_with_care<S: Sink>(&mut self, frame: u64, mut run: Run, sink: &mut S) {
        while let Some(first) = run.records.first() {
            let State { frames, activity } = &self.state;
            let (slot, line, tick) =
                (frames.table.get(frame), lines::of(first), self.tick(first.cycle.0));
            let detail = frames.detail(frame, &slot);
            let haunted = detail.map_or(0, |detail| detail.haunted_lines());
            let alike = detail.map_or(u64::MAX, |detail| detail.lines_like(line));
            let stays_reused =
                run.records.last().is_some_and(|last| self.tick(last.cycle.0) < slot.reused_until);
            let part = match haunted & line != 0 || (tick < slot.reused_until) != stays_reused {
                true => run.split_off(0),
                false => run.split_off(alike & !haunted),
            };
            let judge = Judge { frames, activity, frame, slot, detail };
            let (mut verdicts, mut is_gone) = ([Access::UNKNOWN; 2], false);
            self.candidates.clear();
            if part.reads() > 0 {
                (verdicts[0], _) = judge.verdict(Op::Read, line, tick, &mut self.candidates);
            }
            if part.writes > 0 {
                (verdicts[1], is_gone) = judge.verdict(Op::Write, line, tick, &mut self.candidates);
            }
            self.deliver(frame, part, verdicts, is_gone, sink);
            if haunted & line != 0 {
                self.state.frames.clean(frame, line);
            }
        }
    }

    #[inline(always)]
    fn deliver<S: Sink>(
        &mut self,
        frame: u64,
        run: Run,
        verdicts: [Access; 2],
        is_gone: bool,
        sink: &mut S,
    ) {
        match &mut self.objects {
            None => sink.take(run, &verdicts, &self.candidates),
            Some(objects) => {
                let mut take =
                    |run: Run, verdicts: &[Access; 2]| sink.take(run, verdicts, &self.candidates);
                deliver_by_object(objects, frame, run, verdicts, is_gone, &mut take);
            }
        }
    }
}

/// Cuts the run where the object changes. `is_gone` says that the writer no longer has the page.
#[inline(never)]
fn deliver_by_object(
    objects: &mut Objects,
    frame: u64,
    mut run: Run,
    mut verdicts: [Access; 2],
    is_gone: bool,
    take: &mut impl FnMut(Run, &[Access; 2]),
) {
    let page = |access: &Access| {
        let has_objects = access.class == Class::Attributed && access.source != Source::Preparation;
        access.process.filter(|_| has_objects).map(|process| (process, access.line.0 >> PAGE_SHIFT))
    };
    let [reader, writer] = [page(&verdicts[0]), page(&verdicts[1])];
    let view = |page: Option<_>| {
        page.map_or_else(View::default, |(process, page)| objects.view(process, page))
    };
    let read_view = view(reader);
    let write_view = (is_gone || writer != reader).then(|| view(writer.filter(|_| !is_gone)));
    let ghosts = objects.ghosts(frame);
    let is_eviction = writer.is_some() && verdicts[1].source != Source::Dma;
    let mut crossed = 0;
    while let Some(line) = run.records.first().map(lines::of) {
        let (read, mut alike) = read_view.answer(line);
        let (mut write, lines) = write_view.map_or((read, alike), |view| view.answer(line));
        alike &= lines;
        if let Some(ghosts) = ghosts.filter(|_| is_eviction && run.writes > 0) {
            let (with_ghosts, lines) = ghosts.answer(write, line, alike);
            // A line's ghosts end with its first access, so such lines go one by one.
            (write, alike) = match with_ghosts == write || crossed & line != 0 {
                true => (write, if with_ghosts == write { lines } else { 0 }),
                false => (with_ghosts, 0),
            };
        }
        read.fill(&mut verdicts[0]);
        write.fill(&mut verdicts[1]);
        let part = run.split_off(alike);
        take(part, &verdicts);
        if ghosts.is_some() {
            crossed |= lines::of_all(part.records);
        }
    }
    if crossed != 0 {
        objects.clean(frame, crossed);
    }
}
