//! Learns from the hooks' counts what their lost records were about.
//!
//! Each record's header counts the losses before it, which places them in the stream. What they
//! were about is counted apart from the ring, and so is ahead of it. A doubt therefore applies to
//! every loss from the one at which it is read, until the headers have caught up with the counts.

use std::collections::{BTreeMap, BTreeSet};

use aya::maps::{Array, HashMap, MapData, MapError};
use hmtt_hook_abi::{LossCounts, LostObject, Outbox, concern};
use hmtt_ring_abi::Cover;

use super::plain::Plain;

/// What some lost records may have changed.
#[derive(Default)]
pub struct Doubts {
    /// Values of [`concern`].
    concerns: BTreeSet<usize>,
    /// By space, where heap objects may have begun or ended.
    pub objects: BTreeMap<u32, Cover>,
    /// The highest id that a space had by then.
    pub last_space: u32,
}

impl Doubts {
    pub fn about(concern: usize) -> Self {
        Self { concerns: [concern].into(), ..Self::default() }
    }

    pub fn has(&self, concern: usize) -> bool {
        self.concerns.contains(&concern) || self.concerns.contains(&concern::ANYTHING)
    }

    pub fn concerns(&self) -> impl Iterator<Item = usize> {
        self.concerns.iter().copied()
    }
}

pub struct Losses {
    counts: Array<MapData, Plain<LossCounts>>,
    objects: HashMap<MapData, Plain<LostObject>, u8>,
    last_counts: Box<LossCounts>,
    doubts: Doubts,
    /// These count lost records, and wrap: those that the headers have placed so far, those that
    /// `doubts` surely covers, and those that it may, since hooks were still noting them.
    placed: u32,
    covered: u32,
    noted: u32,
}

impl Losses {
    pub(super) fn new(
        counts: Array<MapData, Plain<LossCounts>>,
        objects: HashMap<MapData, Plain<LostObject>, u8>,
    ) -> Self {
        let (last_counts, doubts) = (Box::new([0; _]), Doubts::default());
        Self { counts, objects, last_counts, doubts, placed: 0, covered: 0, noted: 0 }
    }

    /// Whether records were lost just before the one whose header has this count.
    #[inline]
    pub fn are_before(&self, lost: u32) -> bool {
        is_past(lost, self.placed)
    }

    /// How many those are, and what they may have changed.
    pub fn place(&mut self, lost: u32, outbox: impl FnOnce() -> Option<Outbox>) -> (u64, &Doubts) {
        if self.placed == self.noted {
            self.doubts = Doubts::default();
        }
        if is_past(lost, self.covered) && outbox().is_none_or(|outbox| self.read(outbox).is_err()) {
            self.doubts.concerns.insert(concern::ANYTHING);
        }
        let count = lost.wrapping_sub(std::mem::replace(&mut self.placed, lost));
        (count.into(), &self.doubts)
    }

    /// Reads in the opposite order to that in which the hooks write.
    fn read(&mut self, outbox: Outbox) -> Result<(), MapError> {
        let objects = self.objects.keys().take(LostObject::MOST as usize);
        for object in objects.collect::<Result<Vec<_>, _>>()? {
            let LostObject { space, start, end } = object.0;
            self.doubts.objects.entry(space as u32).or_default().add(start..end);
            self.objects.remove(&object)?;
        }
        let counts = self.counts.get(&0, 0)?.0;
        let changed = (0..concern::COUNT).filter(|&it| counts[it] != self.last_counts[it]);
        self.doubts.concerns.extend(changed);
        self.doubts.last_space = outbox.spaces_started as u32;
        *self.last_counts = counts;
        self.covered = outbox.lost as u32;
        self.noted = counts.iter().sum::<u64>() as u32;
        Ok(())
    }
}

fn is_past(count: u32, other: u32) -> bool {
    count.wrapping_sub(other) as i32 > 0
}
