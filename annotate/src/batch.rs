//! A stretch of annotated trace, as bursts of accesses that share an owner, and events.

use hmtt_protocol::{BusRecord, LINE_SIZE, PAGE_SIZE, VirtAddr};

use crate::{Access, Candidate, Catalogue, Placed, Positions};

/// Up to 64 consecutive accesses to one frame. They differ only in line, time and operation, and
/// reads from writes also in thread, region and function.
#[derive(Clone, Copy)]
pub struct Burst<'a> {
    /// Never empty.
    pub records: &'a [BusRecord],
    pub writes: Positions,
    index: u64,
    /// For reads and for writes.
    verdicts: [&'a Access; 2],
}

impl<'a> Burst<'a> {
    #[inline(always)]
    pub fn access(&self, position: usize) -> Access {
        let record = self.records[position];
        let verdict = self.verdicts[record.word as usize & 1];
        let line = VirtAddr(verdict.line.0 | record.word & (PAGE_SIZE - LINE_SIZE));
        Access { record, index: self.index + position as u64, line, ..*verdict }
    }

    /// Stands for all of them in what they share.
    #[inline(always)]
    pub fn first(&self) -> Access {
        self.access(0)
    }

    #[inline(always)]
    pub fn accesses(self) -> impl Iterator<Item = Access> + use<'a> {
        (0..self.records.len()).map(move |position| self.access(position))
    }

    #[inline(always)]
    pub fn reads(&self) -> Positions {
        self.writes.others_of(self.records.len())
    }

    /// For reads and for writes, the first of them and how many there are, unless there are none.
    #[inline(always)]
    pub fn by_op(&self) -> impl Iterator<Item = (Access, u64)> {
        [self.reads(), self.writes].into_iter().filter_map(|mut positions| {
            let count = positions.len() as u64;
            Some((self.access(positions.next()?), count))
        })
    }

    /// Those for which `is_early` holds, and the rest.
    #[inline(always)]
    pub fn split(self, is_early: impl Fn(&Access) -> bool) -> [Option<Self>; 2] {
        if is_early(&self.access(self.records.len() - 1)) {
            return [Some(self), None];
        }
        let count = self.accesses().take_while(is_early).count();
        let ((early, late), writes) = (self.records.split_at(count), self.writes.split_at(count));
        let index = self.index + count as u64;
        let early = (count > 0).then_some(Self { records: early, writes: writes.0, ..self });
        [early, Some(Self { records: late, writes: writes.1, index, ..self })]
    }
}

/// A burst, by its places in the lists of a batch.
#[derive(Clone, Copy)]
pub(crate) struct StoredBurst {
    pub start: u32,
    pub count: u32,
    pub verdicts: [u32; 2],
    pub writes: Positions,
    pub index: u64,
}

/// It may have no accesses or no events. Markers are not accesses.
#[derive(Clone, Copy)]
pub struct Batch<'a> {
    pub events: &'a [Placed],
    pub catalogue: &'a Catalogue,
    pub(crate) bursts: &'a [StoredBurst],
    pub(crate) records: &'a [BusRecord],
    pub(crate) verdicts: &'a [Access],
    pub(crate) candidates: &'a [Candidate],
}

pub enum Item<'a> {
    Burst(Burst<'a>),
    Event(&'a Placed),
}

impl<'a> Batch<'a> {
    #[inline(always)]
    pub fn bursts(&self) -> impl Iterator<Item = Burst<'a>> + use<'a> {
        let Self { records, verdicts, .. } = *self;
        self.bursts.iter().map(move |burst| Burst {
            records: &records[burst.start as usize..][..burst.count as usize],
            writes: burst.writes,
            index: burst.index,
            verdicts: burst.verdicts.map(|place| &verdicts[place as usize]),
        })
    }

    #[inline(always)]
    pub fn accesses(&self) -> impl Iterator<Item = Access> + use<'a> {
        self.bursts().flat_map(Burst::accesses)
    }

    /// Empty unless the access is ambiguous.
    #[inline]
    pub fn candidates(&self, access: &Access) -> &'a [Candidate] {
        access.candidates_in(self.candidates)
    }

    /// The bursts and the events between them, in bus order.
    #[inline(always)]
    pub fn items(&self) -> impl Iterator<Item = Item<'a>> + use<'a> {
        let (mut bursts, mut events, mut rest) = (self.bursts(), self.events, None);
        std::iter::from_fn(move || {
            let mut early = rest.take().or_else(|| bursts.next());
            if let Some((burst, event)) = early.zip(events.first()) {
                [early, rest] = burst.split(|access| !event.precedes(access));
            }
            early.map(Item::Burst).or_else(|| events.split_off_first().map(Item::Event))
        })
    }
}
