//! Chooses the rows that the page tells apart, so that its size does not grow with the trace.

use std::cmp::Reverse;
use std::hash::Hash;

use hmtt_annotate::{Catalogue, Error, Group, Key, Needs, ObjectId, ProcessId, RegionId, SiteId};
use hmtt_annotate::{Trace, Trust};
use hmtt_protocol::event::StackId;
use rustc_hash::FxHashMap;

const MOST_OBJECTS: usize = 300;
const MOST_POOLS: usize = 700;
const MOST_PROCESSES: usize = 200;
const MOST_REGIONS: usize = 60;
/// While counting, the quieter half of this many objects is forgotten. That can only change which
/// objects get a row of their own, since the rows are counted afresh.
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
            Self::Group(Group::SomeObject(_, site)) => Some(site),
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
    pub trust: Trust,
}

#[derive(Default)]
struct Census {
    objects: FxHashMap<ObjectId, u64>,
    pools: FxHashMap<Holder, u64>,
    regions: FxHashMap<RegionId, u64>,
}

impl Census {
    fn count_object(&mut self, object: ObjectId, accesses: u64) {
        *self.objects.entry(object).or_default() += accesses;
        if self.objects.len() > COUNTED_OBJECTS {
            self.objects = largest(self.objects.drain(), COUNTED_OBJECTS / 2).collect();
        }
    }
}

impl Holders {
    /// Takes one pass over the trace.
    pub fn choose(trace: &Trace) -> Result<Self, Error> {
        let catalogue = trace.catalogue();
        let (parts, trust) = trace.fold(Needs::OBJECTS, Census::default, |census, batch| {
            for access in batch.accesses() {
                let group = access.group(Key::Object);
                *census.pools.entry(Holder::pool(group, catalogue)).or_default() += 1;
                if let Group::Object(object) = group {
                    census.count_object(object, 1);
                }
                if let Some(region) = access.region {
                    *census.regions.entry(region).or_default() += 1;
                }
            }
        })?;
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
        let (numbers, regions) =
            (list.iter().copied().zip(0..).collect(), regions.map(|(id, _)| id).collect());
        Ok(Self { list, numbers, regions, trust })
    }

    pub fn number(&self, group: Group, catalogue: &Catalogue) -> u16 {
        let kept = |holder| self.numbers.get(&holder).copied();
        let own = if let Group::Object(id) = group { kept(Holder::Object(id)) } else { None };
        own.or_else(|| kept(Holder::pool(group, catalogue)))
            .or_else(|| kept(Holder::RestOf(catalogue.group_process(group)?)))
            .unwrap_or(self.list.len() as u16 - 1)
    }

    pub fn region_number(&self, region: Option<RegionId>) -> u8 {
        let place = |id| self.regions.iter().position(|kept| *kept == id);
        region.map_or(0, |id| 1 + place(id).unwrap_or(self.regions.len()) as u8)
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
