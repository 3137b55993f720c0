//! One thread's share of the survey.

use hmtt_annotate::{Batch, Crossings, Group, Key, LargeObjects, Placed, SiteId, Source, Trace};
use hmtt_capture::AccessKind;
use hmtt_protocol::event::{Body, KernelEvent, MeasurementEvent, Origin, ProgramEvent};
use hmtt_protocol::{Op, PAGE_SIZE, VirtAddr};
use rustc_hash::FxHashMap;

use super::cells::{Bins, Cells, Sums};
use super::conflicts::{FirstLevel, OpenRows, Sets};
use super::habits::{Habit, Read, Use};
use super::samples::{Sample, Samples};
use crate::questions::machine_of;
use crate::strides::Neighbourhoods;
use crate::tally::{Distinct, Merge, scramble};

const NO_HABIT: u32 = u32::MAX;

/// The new pages that one site's objects got.
#[derive(Default)]
pub(crate) struct Clearing {
    pub bytes: u64,
    pub faults: u64,
    /// Their addresses.
    pub pages: Distinct<1024>,
}

impl Merge for Clearing {
    fn merge(&mut self, other: &Self) {
        self.bytes += other.bytes;
        self.faults += other.faults;
        self.pages.merge(&other.pages);
    }
}

pub(super) struct Part {
    pub crossings: Crossings,
    pub cells: Cells,
    pub samples: Samples,
    pub allocations: FxHashMap<(Group, u16), u64>,
    pub habits: Vec<(Use, Habit)>,
    pub clearings: FxHashMap<SiteId, Clearing>,
    pub walks: u64,
    bins: Bins,
    /// Of the batch's accesses.
    lanes: Vec<u32>,
    /// Places among the habits: by lane, and by use.
    habit_of_lane: Vec<u32>,
    habit_numbers: FxHashMap<Use, u32>,
    neighbourhoods: Neighbourhoods,
    sets: Sets,
    first_level: FirstLevel,
    rows: Option<OpenRows>,
}

impl Part {
    pub fn new(trace: &Trace, large: LargeObjects, bins: Bins, samples: usize) -> Self {
        Self {
            crossings: Crossings::new(large),
            cells: Cells::new(bins),
            samples: Samples::new(samples),
            allocations: FxHashMap::default(),
            habits: Vec::new(),
            clearings: FxHashMap::default(),
            walks: 0,
            bins,
            lanes: Vec::new(),
            habit_of_lane: Vec::new(),
            habit_numbers: FxHashMap::default(),
            neighbourhoods: Neighbourhoods::default(),
            sets: Sets::of(trace.manifest()),
            first_level: FirstLevel::default(),
            rows: machine_of(trace).as_ref().map(OpenRows::of),
        }
    }

    pub fn see(&mut self, batch: &Batch) {
        batch.events.iter().for_each(|placed| self.see_event(batch, placed));
        if batch.records.is_empty() {
            return;
        }
        self.crossings.number(batch, &mut self.lanes);
        self.take_up_new_lanes(batch);
        let (mut reads, mut count) = ([0; 64], 0);
        for position in 0..batch.records.len() {
            if batch.selected[position] {
                self.count(batch, position);
            }
            // Reads are set apart without a branch, which the processor could not predict.
            reads[count] = position;
            count += usize::from(batch.records[position].op() == Op::Read);
            if count == reads.len() || position + 1 == batch.records.len() {
                reads[..std::mem::take(&mut count)]
                    .iter()
                    .for_each(|&read| self.see_read(batch, read));
            }
        }
    }

    fn take_up_new_lanes(&mut self, batch: &Batch) {
        self.cells.make_room(self.crossings.list().len());
        for lane in &self.crossings.list()[self.habit_of_lane.len()..] {
            let rows = [Crossings::SITE, Crossings::LINE]
                .map(|key| self.crossings.groups(key)[lane.rows[key] as usize]);
            self.habit_of_lane.push(Use::of(lane, rows, batch.catalogue).map_or(NO_HABIT, |own| {
                *self.habit_numbers.entry(own).or_insert_with(|| {
                    self.habits.push((own, Habit::default()));
                    self.habits.len() as u32 - 1
                })
            }));
        }
    }

    #[inline(always)]
    fn count(&mut self, batch: &Batch, position: usize) {
        let (record, lane) = (batch.records[position], self.lanes[position]);
        let (reads, used) = (u64::from(record.op() == Op::Read), batch.bytes_used(position));
        let sums = Sums {
            reads,
            writes: 1 - reads,
            stall_ns: batch.stall_ns(position).into(),
            judged: reads * u64::from(used.is_some()),
            used_bytes: reads * u64::from(used.unwrap_or(0)),
        };
        self.cells.add(record.cycle, lane, sums);
        let lot = scramble(batch.first + position as u64);
        if lot < self.samples.chance {
            self.samples.add(Sample { record, vaddr: batch.access(position).vaddr(), lane, lot });
        }
    }

    #[inline(always)]
    fn see_read(&mut self, batch: &Batch, position: usize) {
        let (paddr, number) =
            (batch.records[position].address(), self.habit_of_lane[self.lanes[position] as usize]);
        let is_set_conflict = self.sets.is_conflict(paddr);
        let reopens_row = self.rows.as_mut().is_some_and(|rows| rows.reopens(paddr));
        let owner = batch.owner(batch.owners[position]);
        match self.habits.get_mut(number as usize) {
            Some((_, habit)) if batch.selected[position] && owner.has_address() => {
                let vaddr = batch.pages[position].0
                    | paddr.page_offset()
                    | u64::from(batch.byte(position).unwrap_or(0));
                let object = batch.objects[position].object.map_or(0, |id| id.index() as u64 + 1);
                let object = object << 20 ^ owner.process.map_or(0, |id| id.index() as u64);
                let is_crowded = self.first_level.is_crowded(paddr, object);
                let read = Read { vaddr, object, is_set_conflict, is_crowded, reopens_row };
                habit.see(read, (&mut self.neighbourhoods, number));
            }
            _ => {
                let may_be_walk = batch.kind(position).is_none_or(|kind| kind == AccessKind::Walk);
                self.walks += u64::from(owner.source == Source::PageWalk && may_be_walk);
            }
        }
    }

    fn see_event(&mut self, batch: &Batch, placed: &Placed) {
        match (&placed.event.body, placed.process.filter(|_| batch.selects_event(placed))) {
            (Body::Measurement(MeasurementEvent::CachedWalks { lines }), _) => {
                self.walks +=
                    lines.iter().map(|(_, walks)| (*walks).min(u32::MAX.into())).sum::<u64>();
            }
            (Body::Program(ProgramEvent::Alloc { stack, .. }), Some(process)) => {
                if let Some(site) = batch.catalogue.stack(*stack).and_then(|stack| stack.site) {
                    let key = (Group::Site(process, site), self.bins.of(placed.cycle));
                    *self.allocations.entry(key).or_default() += 1;
                }
            }
            (
                &Body::Kernel(KernelEvent::Map { vaddr, size, origin: Origin::Fresh, .. }),
                Some(process),
            ) => {
                // An object's header may begin the run.
                let middle = VirtAddr(vaddr.0.wrapping_add(size / 2));
                let Group::Site(_, site) = batch.group_of_event(placed, middle, Key::Site) else {
                    return;
                };
                let clearing = self.clearings.entry(site).or_default();
                clearing.bytes += size;
                clearing.faults += 1;
                let first = (vaddr.0 / PAGE_SIZE) ^ (process.index() as u64) << 40;
                (0..size / PAGE_SIZE).for_each(|page| clearing.pages.add(first + page));
            }
            _ => {}
        }
    }
}
