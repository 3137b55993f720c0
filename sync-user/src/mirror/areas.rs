//! The mappings of one address space that have been reported.

use std::ops::Range;

use hmtt_hook_abi::{Area, Cause, entry};
use hmtt_protocol::PAGE_SIZE;
use hmtt_protocol::event::Origin;
use rangemap::RangeMap;

/// With no more than this many, none is forgotten.
const FEW: usize = 1 << 10;

#[derive(Default)]
pub struct Areas {
    /// Each area as it was reported, under the part of it that no later one has replaced.
    reported: RangeMap<u64, Area>,
    /// How many the last look for unused ones has left.
    kept: usize,
}

impl Areas {
    /// No record tells that an area has gone, so those without page tables are dropped whenever
    /// there are twice as many. One that is still there is reported again with its next page. Its
    /// pages would be too short a sign: they are absent while they migrate.
    #[inline]
    pub fn forget_unused(&mut self, has_table: impl Fn(&Range<u64>) -> bool) {
        if self.reported.len() > FEW.max(2 * self.kept) {
            let all = std::mem::take(&mut self.reported).into_iter();
            self.reported = all.filter(|(range, _)| has_table(range)).collect();
            self.kept = self.reported.len();
        }
    }

    /// Returns whether the area is news.
    #[inline]
    pub fn note(&mut self, area: &Area) -> bool {
        if area.end <= area.start {
            return false;
        }
        let is_known = self.reported.get_key_value(&area.start).is_some_and(|(left, old)| {
            let page_offset = old.page_offset.wrapping_add((left.start - old.start) / PAGE_SIZE);
            *area == Area { start: left.start, end: left.end, page_offset, ..*old }
        });
        if !is_known {
            self.reported.insert(area.start..area.end, *area);
        }
        !is_known
    }

    pub fn at(&self, vaddr: u64) -> Option<&Area> {
        self.reported.get(&vaddr)
    }
}

/// In a private mapping of a file, only a private copy is ever writable or dirty.
pub fn origin(area: &Area, cause: u8, value: u64) -> Origin {
    let is_copy = area.flags & Area::MAY_SHARE == 0
        && value & (entry::WRITABLE | entry::DIRTY | entry::SAVED_DIRTY) != 0;
    let is_new = cause == Cause::Fault as u8 || cause == Cause::Fill as u8;
    if area.name & Area::NAMED != 0 && !is_copy {
        Origin::File
    } else if is_new && value & entry::SPECIAL == 0 {
        Origin::Fresh
    } else {
        Origin::Existing
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn areas_at_ever_new_addresses_do_not_pile_up() {
        let area = |number: u64| Area {
            start: number << 20,
            end: (number << 20) + PAGE_SIZE,
            ..Area::default()
        };
        let mut areas = Areas::default();
        for number in 0..20_000 {
            areas.forget_unused(|range| (range.start >> 20) % 100 == 0);
            assert!(areas.note(&area(number)));
            assert!(areas.reported.len() <= FEW + 1);
        }
        assert!((0..20_000).step_by(100).all(|used| !areas.note(&area(used))));
        assert!(areas.note(&area(1)));
    }
}
