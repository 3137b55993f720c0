//! A few address ranges that cover all that were added.

use core::ops::Range;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Acquire, Release};

use hmtt_protocol::LINE_SIZE;

/// As many as fit into the spare bytes of a ring's header.
const RANGES: usize = 7;
/// A reader that the writer overtakes this often gives up.
const READ_ATTEMPTS: usize = 4;

/// For one writer, and a reader in another process. Wherever the writer is stopped or killed, the
/// ranges still cover what it has added before. Zeros are an empty cover.
#[derive(Default)]
#[repr(C)]
pub struct Cover {
    slots: [Slot; RANGES],
    /// Counts the merges, each after it has widened one slot and before it reuses the other.
    merges: AtomicU64,
}

#[derive(Default)]
#[repr(C)]
struct Slot {
    start: AtomicU64,
    end: AtomicU64,
}

impl Cover {
    /// Widens a range next to `new`, or takes a free slot. With none, the nearest two become one.
    pub fn add(&self, new: Range<u64>) {
        let used = self.slots.iter().filter(|slot| !slot.get().is_empty());
        let nearest = used.map(|slot| (slot.gap(&new), slot)).min_by_key(|(gap, _)| *gap);
        let free = self.slots.iter().find(|slot| slot.get().is_empty());
        match (nearest, free) {
            (Some((gap, slot)), _) if gap < LINE_SIZE => slot.widen(&new),
            (_, Some(free)) => free.set(&new),
            (Some((gap, slot)), None) => match self.merge_within(gap) {
                Some(freed) => freed.set(&new),
                None => slot.widen(&new),
            },
            (None, None) => {}
        }
    }

    /// Merges the nearest two ranges if less than `limit` lies between them, which frees a slot.
    fn merge_within(&self, mut limit: u64) -> Option<&Slot> {
        let mut nearest = None;
        for (index, kept) in self.slots.iter().enumerate() {
            for freed in self.slots.iter().take(index) {
                let gap = kept.gap(&freed.get());
                if gap < limit {
                    limit = gap;
                    nearest = Some((kept, freed));
                }
            }
        }
        let (kept, freed) = nearest?;
        kept.widen(&freed.get());
        self.merges.fetch_add(1, Release);
        Some(freed)
    }

    pub fn clear(&self) {
        self.slots.iter().for_each(|slot| slot.end.store(0, Release));
    }

    /// In no order, and they may overlap. `None` if the writer has kept merging meanwhile.
    pub fn read(&self) -> Option<impl Iterator<Item = Range<u64>> + use<>> {
        let ranges = (0..READ_ATTEMPTS).find_map(|_| {
            let merges = self.merges.load(Acquire);
            let ranges = self.slots.each_ref().map(Slot::get);
            (self.merges.load(Acquire) == merges).then_some(ranges)
        });
        Some(ranges?.into_iter().filter(|range| !range.is_empty()))
    }
}

impl Slot {
    fn get(&self) -> Range<u64> {
        let end = self.end.load(Acquire);
        self.start.load(Acquire)..end
    }

    /// Empty in between, or it would span all from its old place to its new one.
    fn set(&self, range: &Range<u64>) {
        self.end.store(0, Release);
        self.start.store(range.start, Release);
        self.end.store(range.end, Release);
    }

    fn widen(&self, other: &Range<u64>) {
        let own = self.get();
        self.start.store(own.start.min(other.start), Release);
        self.end.store(own.end.max(other.end), Release);
    }

    fn gap(&self, other: &Range<u64>) -> u64 {
        let own = self.get();
        own.start.max(other.start).saturating_sub(own.end.min(other.end))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn holds(cover: &Cover, wanted: Range<u64>) -> bool {
        cover.read().unwrap().any(|range| range.start <= wanted.start && wanted.end <= range.end)
    }

    #[test]
    fn every_range_stays_covered() {
        let range = |number: u64| {
            let start = number.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (20 + number % 30);
            start..start + 1 + number * number % 5000
        };
        let cover = Cover::default();
        for last in 0..300 {
            cover.add(range(last));
            assert!((0..=last).all(|number| holds(&cover, range(number))), "after {last}");
        }
        cover.clear();
        assert_eq!(cover.read().unwrap().count(), 0);
    }

    #[test]
    fn a_far_address_does_not_stretch_a_range_over_what_lies_between() {
        let cover = Cover::default();
        (1..100).for_each(|page| cover.add(page << 12..(page << 12) + 8));
        cover.add(1 << 40..(1 << 40) + 8);
        assert!(holds(&cover, 1 << 40..(1 << 40) + 8) && !holds(&cover, 1 << 30..(1 << 30) + 1));
    }
}
