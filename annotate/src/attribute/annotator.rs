//! Goes through records, changes and events in bus order, and cuts them into batches.

use std::io;
use std::iter::Peekable;
use std::ops::Range;
use std::sync::atomic::AtomicBool;

use hmtt_protocol::{BusRecord, Cycles, Frame, MarkerWindow, Op, PAGE_SIZE, PhysAddr};

use super::access::Access;
use super::batch::{Batch, Preview};
use super::columns::{Columns, MOST};
use super::details::DetailSlice;
use super::filter::Filter;
use super::frame_cache::FrameCache;
use super::keys::Key;
use super::owner::Class;
use super::sampled;
use super::selector::Selector;
use crate::align::Alignment;
use crate::compile::{Changes, Placed, Runner};
use crate::names::{Catalogue, Group};
use crate::replay::{Focus, ObjectAnswer, State, View};
use crate::trust::Trust;

/// Consecutive stored records.
#[derive(Clone, Copy)]
pub(crate) struct Stretch<'a> {
    pub records: &'a [BusRecord],
    /// The index of the first.
    pub first: u64,
    pub details: DetailSlice<'a>,
}

impl<'a> Stretch<'a> {
    pub fn new(records: &'a [BusRecord], first: u64) -> Self {
        Self { records, first, details: DetailSlice::none() }
    }

    pub fn split_off(&mut self, count: usize) -> Self {
        let (records, rest) = self.records.split_at(count);
        let front = Self { records, ..*self };
        *self = Self {
            records: rest,
            first: self.first + count as u64,
            details: self.details.skip(count),
        };
        front
    }

    /// How many of the first `most` records `is_early` holds for, given their index. Few, mostly.
    #[inline]
    fn count_while(&self, most: usize, is_early: impl Fn(&BusRecord, u64) -> bool) -> usize {
        let holds =
            |position: usize| is_early(&self.records[position], self.first + position as u64);
        if holds(most - 1) {
            return most;
        }
        // The first record is known to be early, and the one at `late` is not.
        let (mut early, mut late, mut step) = (0, most - 1, 1);
        while late - early > 1 {
            let tried = (early + step).min(early.midpoint(late));
            if holds(tried) {
                early = tried
            } else {
                late = tried
            }
            step = (2 * step).min(most);
        }
        early + 1
    }
}

/// What happens between the records.
pub(crate) struct Timeline<'a, C, I: Iterator> {
    pub changes: C,
    pub events: Peekable<I>,
    pub catalogue: &'a Catalogue,
}

pub(crate) struct Annotator {
    pub state: State,
    pub shows_previews: bool,
    /// Whether the records are samples whose details name their owners.
    pub are_sampled: bool,
    /// The accesses whose batch was not requested.
    unrequested: u64,
    alignment: Alignment,
    columns: Columns,
    selector: Option<Selector>,
    /// What lies outside is not selected.
    cycles: Range<u64>,
    selected: Box<[bool; MOST]>,
    /// The selected reads and writes of each owner.
    counts: Vec<[u64; 2]>,
}

impl Annotator {
    pub fn new(
        state: State,
        alignment: Alignment,
        filter: &Filter,
        cycles: Range<u64>,
    ) -> io::Result<Self> {
        Ok(Self {
            state,
            shows_previews: false,
            are_sampled: false,
            unrequested: 0,
            alignment,
            columns: Columns::new()?,
            selector: Selector::new(filter),
            cycles,
            selected: Box::new([false; MOST]),
            counts: Vec::new(),
        })
    }

    pub fn set_window(&mut self, window: Option<MarkerWindow>) {
        if let Some(window) = window.filter(|_| self.alignment == Alignment::ByMarkers) {
            let first = window.base.frame();
            self.columns.set_window(first..Frame(first.0 + window.size / PAGE_SIZE));
        }
    }

    /// Applies the changes up to and including `last`.
    #[inline]
    pub fn catch_up(&mut self, last: u64, changes: &mut impl Changes) {
        while let Some(&timed) = changes.peek().filter(|timed| timed.at <= last) {
            changes.skip();
            self.state.apply(timed, &mut |stale| self.columns.cache.drop_stale(stale));
        }
    }

    /// Applies what precedes the first record, and returns how many no other change precedes.
    #[inline]
    fn reach(&mut self, stretch: Stretch, most: usize, changes: &mut impl Changes) -> usize {
        let (alignment, most) = (self.alignment, most.min(stretch.records.len()));
        self.catch_up(alignment.position(&stretch.records[0], stretch.first), changes);
        let Some(next) = changes.peek() else { return most };
        stretch.count_while(most, |record, index| alignment.position(record, index) < next.at)
    }

    /// Moves the state on as `annotate` would, but gives no answers.
    pub fn pass_over(&mut self, mut stretch: Stretch, changes: &mut impl Changes) {
        while !stretch.records.is_empty() {
            let count = self.reach(stretch, usize::MAX, changes);
            self.state.pass_over(stretch.split_off(count).records);
        }
    }

    /// Hands out the records, which lie all within the time range or all outside it, and the events
    /// that precede any of them.
    pub fn annotate<E: From<io::Error>>(
        &mut self,
        mut stretch: Stretch,
        timeline: &mut Timeline<impl Changes, impl Iterator<Item = Placed>>,
        visit: &mut impl FnMut(&Batch) -> Result<(), E>,
    ) -> Result<(), E> {
        if !self.columns.cache.has_room_for(self.state.frames.count()) {
            self.columns.cache = FrameCache::for_frames(self.state.frames.count())?;
        }
        while let Some(record) = stretch.records.first() {
            let index = stretch.first;
            self.hand_out_events(|placed| placed.precedes(record, index), timeline, visit)?;
            let mut count = self.reach(stretch, MOST, &mut timeline.changes);
            if let Some(next) = timeline.events.peek() {
                count = stretch.count_while(count, |record, index| !next.precedes(record, index));
            }
            let (taker, focus);
            (taker, focus, count) = match self.are_sampled {
                true => {
                    let (taker, count) =
                        sampled::taker(stretch.details, (index, count), timeline.catalogue);
                    (
                        taker,
                        Focus::Runner(taker.map(|it| Runner::Thread(it.process, it.thread))),
                        count,
                    )
                }
                false => {
                    let (focus, count) = self.reader_of(stretch, count);
                    (None, focus, count)
                }
            };
            self.state.focus(focus, &mut |stale| self.columns.cache.drop_stale(stale));
            let mut done = 0;
            if self.shows_previews {
                done = self.preview(&stretch.records[..count], timeline.catalogue, visit)?;
                stretch.split_off(done);
            }
            if done == 0 {
                let Stretch { records, details, .. } = stretch;
                done = count;
                match self.are_sampled {
                    true => self.columns.fill_sampled(
                        (&self.state, timeline.catalogue),
                        taker,
                        &records[..count],
                        details,
                    ),
                    false => {
                        done = self.columns.fill(
                            (&mut self.state, timeline.catalogue),
                            records,
                            details,
                            count,
                        )
                    }
                }
                let accesses = stretch.split_off(done);
                if done > 0 {
                    self.hand_out_accesses(accesses, timeline.catalogue, visit)?;
                }
            }
            let is_at_marker = done < count;
            stretch.split_off(is_at_marker.into());
        }
        Ok(())
    }

    /// The CPU of the first read among `count` records, and how many come before another's read.
    /// Whose a write-back is does not depend on who runs.
    #[inline]
    fn reader_of(&self, Stretch { records, details, .. }: Stretch, count: usize) -> (Focus, usize) {
        if details.block().cpu.is_empty() || !self.state.has_evictions {
            return (Focus::AnyCpu, count);
        }
        let is_read =
            |at: &usize| records[*at].op() == Op::Read && !self.columns.is_marker(&records[*at]);
        let Some(cpu) = (0..count).find(is_read).map(|first| details.cpu(first)) else {
            return (self.state.activity.focus(), count);
        };
        let other = (0..count).find(|at| details.cpu(*at) != cpu && is_read(at));
        (cpu.map_or(Focus::AnyCpu, Focus::Cpu), other.unwrap_or(count))
    }

    /// Shows the records up to the first marker, and passes over them unless they are requested.
    /// Returns how many it has passed over.
    fn preview<E>(
        &mut self,
        records: &[BusRecord],
        catalogue: &Catalogue,
        visit: &mut impl FnMut(&Batch) -> Result<(), E>,
    ) -> Result<usize, E> {
        let records = &records[..self.columns.count_before_marker(records)];
        let Some(first) = records.first() else { return Ok(0) };
        let is_requested = AtomicBool::new(false);
        let none = batch(&self.columns, Stretch::new(&[], 0), View(&self.state), catalogue);
        visit(&Batch { preview: Some(Preview { records, is_requested: &is_requested }), ..none })?;
        if is_requested.into_inner() {
            return Ok(0);
        }
        self.state.pass_over(records);
        if self.selector.is_none() && self.cycles.contains(&first.cycle.0) {
            self.unrequested += records.len() as u64;
        }
        Ok(records.len())
    }

    /// Hands out events for as long as they are due.
    #[inline]
    pub fn hand_out_events<E>(
        &mut self,
        is_due: impl Fn(&Placed) -> bool,
        timeline: &mut Timeline<impl Changes, impl Iterator<Item = Placed>>,
        visit: &mut impl FnMut(&Batch) -> Result<(), E>,
    ) -> Result<(), E> {
        while let Some(placed) = timeline.events.peek().filter(|placed| is_due(placed)) {
            let position = match self.alignment {
                Alignment::ByIndices => placed.marker.unwrap_or(0),
                _ => placed.cycle.0,
            };
            self.catch_up(position, &mut timeline.changes);
            let (view, catalogue) = (View(&self.state), timeline.catalogue);
            let is_selected = self.cycles.contains(&placed.cycle.0)
                && self
                    .selector
                    .as_mut()
                    .is_none_or(|it| it.selects_event(placed, view, catalogue));
            let none = batch(&self.columns, Stretch::new(&[], 0), view, catalogue);
            let events = std::slice::from_ref(placed);
            visit(&Batch { events, are_events_selected: is_selected, ..none })?;
            timeline.events.next();
        }
        Ok(())
    }

    #[inline]
    fn hand_out_accesses<E>(
        &mut self,
        accesses: Stretch,
        catalogue: &Catalogue,
        visit: &mut impl FnMut(&Batch) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut batch = batch(&self.columns, accesses, View(&self.state), catalogue);
        let count = accesses.records.len();
        if !self.cycles.contains(&accesses.records[0].cycle.0) {
            return visit(&Batch { selected: &[false; MOST][..count], ..batch });
        }
        if let Some(selector) = &mut self.selector {
            selector.select(&batch, &mut self.selected[..count]);
            batch.selected = &self.selected[..count];
        }
        self.counts.resize(batch.known_owners.len(), [0; 2]);
        for ((record, owner), &selected) in
            batch.records.iter().zip(batch.owners).zip(batch.selected)
        {
            self.counts[owner.index()][record.op() as usize] += u64::from(selected);
        }
        visit(&batch)
    }

    /// The selected reads and writes so far, by a key that the owner alone decides. A row may come
    /// more than once.
    pub fn counts_by(&self, key: Key) -> impl Iterator<Item = (Group, [u64; 2])> {
        let record = BusRecord::new(Cycles(0), PhysAddr(0), Op::Read);
        let all = self.columns.known_owners.list.iter().zip(&self.counts);
        all.filter(|(_, counts)| **counts != [0; 2]).map(move |(owner, &counts)| {
            (
                Access::new(record, owner, ObjectAnswer::NONE, &self.state.activity).group(key),
                counts,
            )
        })
    }

    /// Only the figures that count accesses.
    pub fn trust(&self) -> Trust {
        let left_out = self.selector.as_ref().and_then(|selector| selector.left_out);
        let mut trust = Trust {
            left_out,
            accesses: self.unrequested,
            unknown: self.unrequested,
            ..Trust::default()
        };
        for (owner, [reads, writes]) in self.columns.known_owners.list.iter().zip(&self.counts) {
            trust.accesses += reads + writes;
            *match owner.class {
                Class::Attributed => &mut trust.attributed,
                Class::Ambiguous => &mut trust.ambiguous,
                Class::Kernel => &mut trust.kernel,
                Class::Tracer => &mut trust.tracer,
                Class::Unknown => &mut trust.unknown,
            } += reads + writes;
        }
        trust
    }
}

/// With every access selected.
#[inline]
fn batch<'a>(
    columns: &'a Columns,
    Stretch { records, first, details }: Stretch<'a>,
    view: View<'a>,
    catalogue: &'a Catalogue,
) -> Batch<'a> {
    let count = records.len();
    Batch {
        records,
        first,
        owners: &columns.owners[..count],
        pages: &columns.pages[..count],
        objects: &columns.objects[..count],
        selected: &[true; MOST][..count],
        events: &[],
        preview: None,
        view,
        catalogue,
        known_owners: &columns.known_owners.list,
        candidates: &columns.candidates,
        with_variables: if count == 0 { &[] } else { &columns.with_variables },
        are_events_selected: false,
        details,
    }
}
