//! The mappings of one address space that have been reported.

use hmtt_hook_abi::{Area, Cause, entry};
use hmtt_protocol::PAGE_SIZE;
use hmtt_protocol::event::Origin;
use rangemap::RangeMap;

/// Each area as it was reported, under the part of it that no later one has replaced.
#[derive(Default)]
pub struct Areas(RangeMap<u64, Area>);

impl Areas {
    /// Returns whether the area is news.
    #[inline]
    pub fn note(&mut self, area: &Area) -> bool {
        if area.end <= area.start {
            return false;
        }
        let is_known = self.0.get_key_value(&area.start).is_some_and(|(left, old)| {
            let page_offset = old.page_offset.wrapping_add((left.start - old.start) / PAGE_SIZE);
            *area == Area { start: left.start, end: left.end, page_offset, ..*old }
        });
        if !is_known {
            self.0.insert(area.start..area.end, *area);
        }
        !is_known
    }

    pub fn at(&self, vaddr: u64) -> Option<&Area> {
        self.0.get(&vaddr)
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
