//! One pass on all threads that counts all that the findings and the page need.
//!
//! The accesses that have the same row by every usual key make one *lane*. The rows are those of
//! `hmtt report`, so any sum of lanes is one of its figures.

mod cells;
mod conflicts;
mod habits;
mod part;
mod samples;

use std::hash::Hash;

use hmtt_annotate::{Crossing, Crossings, Field, Group, LargeObjects, Needs, SiteId, Trace, Trust};
use rustc_hash::FxHashMap;

pub use self::cells::{BINS, Bins, Sums, TimedSums};
pub(crate) use self::habits::{Data, Habit, Use};
pub(crate) use self::part::Clearing;
use self::part::Part;
pub use self::samples::{Sample, Samples};
use crate::tally::Merge;
use crate::{CountedTime, Error};

const MOST_OBJECTS: u64 = 1 << 13;

pub struct Survey<'a> {
    pub trace: &'a Trace,
    pub trust: Trust,
    pub counted: CountedTime,
    /// For each of [`Crossings::KEYS`], what the lanes' rows stand for.
    pub groups: [Vec<Group>; Crossings::KEYS.len()],
    pub fields: Vec<Field>,
    /// Each with its sums. Several may be alike.
    pub lanes: Vec<(Crossing, Sums)>,
    pub bins: Bins,
    pub cells: Vec<TimedSums>,
    pub samples: Samples,
    /// By the row of the site, and the bin.
    pub allocations: FxHashMap<(Group, u16), u64>,
    pub(crate) habits: FxHashMap<Use, Habit>,
    pub(crate) clearings: FxHashMap<SiteId, Clearing>,
    /// The TLB's misses, whoever made them.
    pub(crate) walks: u64,
}

impl<'a> Survey<'a> {
    /// It keeps at most so many `samples`.
    pub fn of(trace: &'a Trace, samples: usize) -> Result<Self, Error> {
        let (large, bins) =
            (LargeObjects::at_most(MOST_OBJECTS, trace.catalogue()), Bins::over(trace.span()));
        // A capture without objects has no checkpoints of them, and would be replayed from its start.
        let objects = trace.catalogue().object_count() > 0;
        let needs = Needs { events: true, measures: true, objects, ..Crossings::NEEDS };
        let (parts, trust) =
            trace.fold(needs, || Part::new(trace, large, bins, samples), Part::see)?;
        let (groups, fields, lanes, cells, allocations, habits, clearings) = Default::default();
        let (counted, samples) = (CountedTime::of(trace)?, Samples::new(samples));
        let mut all = Self {
            trace,
            trust,
            counted,
            groups,
            fields,
            lanes,
            bins,
            cells,
            samples,
            allocations,
            habits,
            clearings,
            walks: 0,
        };
        let mut numbers = Default::default();
        parts.into_iter().for_each(|part| all.add(part, &mut numbers));
        all.samples.finish();
        Ok(all)
    }

    /// Of a lane, by the key that has this place in [`Crossings::KEYS`].
    pub fn group(&self, lane: &Crossing, key: usize) -> Group {
        self.groups[key][lane.rows[key] as usize]
    }

    pub(crate) fn use_of(&self, lane: &Crossing) -> Option<Use> {
        let rows = [Crossings::SITE, Crossings::LINE].map(|key| self.group(lane, key));
        Use::of(lane, rows, self.trace.catalogue())
    }

    /// For how long some uses were at work. Each step of time is shared out by the reads in it.
    pub(crate) fn active_ns(&self, is_own: impl Fn(Use) -> bool) -> u64 {
        let own = Vec::from_iter(
            self.lanes.iter().map(|(lane, _)| self.use_of(lane).is_some_and(&is_own)),
        );
        let (joined, mut reads) = (self.bins.joined, [[0; 2]; BINS as usize]);
        for TimedSums { bin, lane, sums } in &self.cells {
            reads[usize::from(bin - bin % joined)][usize::from(own[*lane as usize])] += sums.reads;
        }
        let time = |(bin, [others, own]): (u16, [u64; 2])| {
            let [start, end] =
                [bin, bin + joined].map(|it| self.trace.nanos(self.bins.start_of(it)));
            self.counted.within(&(start..end)) as f64 * own as f64 / (others + own).max(1) as f64
        };
        (0..).zip(reads).map(time).sum::<f64>() as u64
    }

    fn add(&mut self, part: Part, (groups, fields): &mut Numbers) {
        let rows: [Vec<u32>; Crossings::KEYS.len()] = std::array::from_fn(|key| {
            renumber(part.crossings.groups(key), &mut self.groups[key], &mut groups[key])
        });
        let fields = renumber(part.crossings.fields(), &mut self.fields, fields);
        let first = self.lanes.len() as u32;
        self.lanes.extend(part.crossings.list().iter().map(|own| {
            let rows = std::array::from_fn(|key| rows[key][own.rows[key] as usize]);
            let field = own.field.map(|it| fields[it as usize]);
            (Crossing { rows, field, ..*own }, Sums::default())
        }));
        let (cells, joined) = part.cells.finish();
        self.bins.joined = self.bins.joined.max(joined);
        for cell in cells {
            self.lanes[(first + cell.lane) as usize].1 += cell.sums;
            self.cells.push(TimedSums { lane: first + cell.lane, ..cell });
        }
        self.samples.add_part(part.samples, first);
        part.allocations
            .into_iter()
            .for_each(|(key, count)| *self.allocations.entry(key).or_default() += count);
        part.habits
            .into_iter()
            .for_each(|(key, habit)| self.habits.entry(key).or_default().merge(&habit));
        part.clearings
            .into_iter()
            .for_each(|(site, own)| self.clearings.entry(site).or_default().merge(&own));
        self.walks += part.walks;
    }
}

type Numbers = ([FxHashMap<Group, u32>; Crossings::KEYS.len()], FxHashMap<Field, u32>);

/// The place of each of `own` among `all`, which gains those that it lacks.
fn renumber<T: Clone + Eq + Hash>(
    own: &[T],
    all: &mut Vec<T>,
    known: &mut FxHashMap<T, u32>,
) -> Vec<u32> {
    let place = |item: &T| {
        *known.entry(item.clone()).or_insert_with(|| {
            all.push(item.clone());
            all.len() as u32 - 1
        })
    };
    own.iter().map(place).collect()
}
