//! Chooses the rows that the page tells apart, so that its size does not grow with the trace.

use std::cmp::Reverse;
use std::hash::Hash;

use hmtt_annotate::{Batch, Trace, Trust};
use hmtt_annotate::{Catalogue, Error, Group, Key, Needs, ObjectId, ProcessId, RegionId, SiteId};
use hmtt_protocol::event::StackId;
use rustc_hash::FxHashMap;

use crate::rows::ByRow;

const MOST_OBJECTS: usize = 300;
const MOST_POOLS: usize = 700;
const MOST_PROCESSES: usize = 200;
const MOST_REGIONS: usize = 60;
/// While counting, all but this many of the busiest objects may be forgotten. That can only change
/// which objects get a row of their own, since the rows are counted afresh.
const COUNTED_OBJECTS: usize = 1 << 16;

/// What holds memory. Each access belongs to the first of these that was busy enough to be kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Holder {
    Object(ObjectId),
    /// The other objects that a process allocated from one stack.
    Stack(ProcessId, Option<StackId>),
    /// A row of the report by object that is no single object.
    Group(Group),
    RestOf(ProcessId),
    Rest,
}

impl Holder {
    /// The holder of `group`, unless that is an object with a row of its own.
    fn pool(group: Group, catalogue: &Catalogue) -> Self {
        let Group::Object(id) = group else { return Self::Group(group) };
        let object = catalogue.object(id);
        Self::Stack(object.process, object.stack)
    }

    pub fn process(self, catalogue: &Catalogue) -> Option<ProcessId> {
        match self {
            Self::Object(id) => Some(catalogue.object(id).process),
            Self::Stack(process, _) | Self::RestOf(process) => Some(process),
            Self::Group(group) => catalogue.group_process(group),
            Self::Rest => None,
        }
    }

    pub fn stack(self, catalogue: &Catalogue) -> Option<StackId> {
        match self {
            Self::Object(id) => catalogue.object(id).stack,
            Self::Stack(_, stack) => stack,
            _ => None,
        }
    }

    pub fn site(self, catalogue: &Catalogue) -> Option<SiteId> {
        match self {
            Self::Group(Group::SomeObject(_, site) | Group::SomeSharedObject(site)) => Some(site),
            _ => catalogue.stack(self.stack(catalogue)?)?.site,
        }
    }

    pub fn name(self, catalogue: &Catalogue) -> String {
        match self {
            Self::Object(id) => catalogue.object_name(id),
            Self::Stack(_, Some(stack)) => {
                format!("[other objects from {}]", catalogue.stack_name(stack))
            }
            Self::Stack(_, None) => "[other objects]".into(),
            Self::Group(group) => catalogue.label(group).name,
            Self::RestOf(_) => "[the rest of the process]".into(),
            Self::Rest => "[other processes]".into(),
        }
    }
}

pub struct Holders {
    pub list: Vec<Holder>,
    numbers: FxHashMap<Holder, u16>,
    /// Number 0 is no region, and the last is for all that are not listed.
    pub regions: Vec<RegionId>,
    /// The accesses whose row by object stands for several answers, or for none.
    pub unsure: u64,
    pub trust: Trust,
}

struct Census {
    /// Accesses that the sums below do not have yet.
    by_object: ByRow<u64>,
    by_region: ByRow<u64>,
    objects: FxHashMap<ObjectId, u64>,
    pools: FxHashMap<Holder, u64>,
    regions: FxHashMap<RegionId, u64>,
    unsure: u64,
}

impl Census {
    fn new() -> Self {
        Self {
            by_object: ByRow::new(Key::Object),
            by_region: ByRow::new(Key::Region),
            objects: FxHashMap::default(),
            pools: FxHashMap::default(),
            regions: FxHashMap::default(),
            unsure: 0,
        }
    }

    fn count(&mut self, batch: &Batch) {
        for rows in [&mut self.by_object, &mut self.by_region] {
            rows.take_up(batch, |_| 0);
            for (position, &is_selected) in batch.selected.iter().enumerate() {
                *rows.at(position) += u64::from(is_selected);
            }
        }
        if self.by_object.is_full() {
            self.sum_up(batch.catalogue);
        }
    }

    fn sum_up(&mut self, catalogue: &Catalogue) {
        let mut objects = Vec::from_iter(self.objects.drain());
        for (group, accesses) in self.by_object.drain().into_iter().filter(|row| row.1 > 0) {
            *self.pools.entry(Holder::pool(group, catalogue)).or_default() += accesses;
            self.unsure += if group.is_unsure() { accesses } else { 0 };
            if let Group::Object(object) = group {
                objects.push((object, accesses));
            }
        }
        self.objects = largest(objects, COUNTED_OBJECTS).collect();
        for row in self.by_region.drain() {
            if let (Group::Region(_, region), accesses @ 1..) = row {
                *self.regions.entry(region).or_default() += accesses;
            }
        }
    }
}

impl Holders {
    /// Takes one pass over the trace.
    pub fn choose(trace: &Trace) -> Result<Self, Error> {
        let catalogue = trace.catalogue();
        let (mut parts, trust) = trace.fold(Needs::OBJECTS, Census::new, Census::count)?;
        parts.iter_mut().for_each(|part| part.sum_up(catalogue));
        let objects = largest(parts.iter().flat_map(|part| pairs(&part.objects)), MOST_OBJECTS);
        let pools = || parts.iter().flat_map(|part| pairs(&part.pools));
        let processes = pools().filter_map(|(pool, count)| Some((pool.process(catalogue)?, count)));
        // The kernel's rows and the unknown are few, and must never hide among the others.
        let (owned, unowned): (Vec<_>, _) =
            pools().partition(|(pool, _)| pool.process(catalogue).is_some());
        let list: Vec<_> = (objects.map(|(object, _)| Holder::Object(object)))
            .chain(
                largest(owned, MOST_POOLS)
                    .chain(largest(unowned, MOST_PROCESSES))
                    .map(|(pool, _)| pool),
            )
            .chain(largest(processes, MOST_PROCESSES).map(|(process, _)| Holder::RestOf(process)))
            .chain([Holder::Rest])
            .collect();
        let regions = largest(parts.iter().flat_map(|part| pairs(&part.regions)), MOST_REGIONS);
        let unsure = parts.iter().map(|part| part.unsure).sum();
        let (numbers, regions) =
            (list.iter().copied().zip(0..).collect(), regions.map(|(id, _)| id).collect());
        Ok(Self { list, numbers, regions, unsure, trust })
    }

    pub fn number(&self, group: Group, catalogue: &Catalogue) -> u16 {
        let kept = |holder| self.numbers.get(&holder).copied();
        let own = if let Group::Object(id) = group { kept(Holder::Object(id)) } else { None };
        own.or_else(|| kept(Holder::pool(group, catalogue)))
            .or_else(|| kept(Holder::RestOf(catalogue.group_process(group)?)))
            .unwrap_or(self.list.len() as u16 - 1)
    }

    /// For a row by region.
    pub fn region_number(&self, group: Group) -> u8 {
        let Group::Region(_, id) = group else { return 0 };
        1 + self.regions.iter().position(|kept| *kept == id).unwrap_or(self.regions.len()) as u8
    }
}

fn pairs<K: Copy>(counts: &FxHashMap<K, u64>) -> impl Iterator<Item = (K, u64)> {
    counts.iter().map(|(key, count)| (*key, *count))
}

/// Adds up the counts of each key, and gives the `most` largest sums in order.
pub fn largest<K: Copy + Hash + Ord>(
    counts: impl IntoIterator<Item = (K, u64)>,
    most: usize,
) -> std::vec::IntoIter<(K, u64)> {
    let mut sums: FxHashMap<K, u64> = FxHashMap::default();
    counts.into_iter().for_each(|(key, count)| *sums.entry(key).or_default() += count);
    let mut sums = Vec::from_iter(sums);
    sums.sort_unstable_by_key(|&(key, count)| (Reverse(count), key));
    sums.truncate(most);
    sums.into_iter()
}
