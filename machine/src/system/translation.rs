//! One CPU's two TLBs for a program's data, and its memory of the upper levels of page tables.

use hmtt_protocol::{PAGE_SHIFT, PhysAddr, VirtAddr};

use super::level::Level;
use crate::spec::TlbSpec;

/// A larger page takes an entry for each part of this size.
const HUGE_SHIFT: u32 = 21;
const UPPER_ENTRIES: usize = 64;

/// The entries that lead to a page, from the top.
#[derive(Clone, Copy, Debug, Default)]
pub struct Walk {
    pub entries: [PhysAddr; 4],
    /// How many there are: four for a page of 4 KiB.
    pub levels: usize,
}

/// Those of the CPU that runs.
pub trait PageTables {
    fn walk(&self, vaddr: VirtAddr) -> Option<Walk>;
}

pub(super) enum Found {
    First,
    Second,
}

pub(super) struct Tlbs {
    levels: [Level; 2],
    upper: [PhysAddr; UPPER_ENTRIES],
    /// Tried first.
    last_shift: u32,
}

impl Walk {
    /// The page's size is `1 << size_shift`.
    pub fn size_shift(&self) -> u32 {
        PAGE_SHIFT + 9 * (self.entries.len() - self.levels) as u32
    }

    /// The same for what one entry of a TLB covers.
    pub(super) fn page_shift(&self) -> u32 {
        self.size_shift().min(HUGE_SHIFT)
    }
}

/// The size's bit lies above those that choose a set, and within the tag.
#[inline(always)]
fn key(vaddr: VirtAddr, shift: u32) -> u64 {
    (vaddr.0 >> shift) ^ u64::from(shift == HUGE_SHIFT) << 30
}

impl Tlbs {
    pub fn new(spec: TlbSpec) -> Self {
        let level = |entries: u64| {
            let ways = (1..=16)
                .rfind(|ways| entries.is_multiple_of(*ways) && (entries / ways).is_power_of_two());
            let ways = ways.unwrap_or(entries.min(16));
            Level::new(entries / ways, ways, false)
        };
        Self {
            levels: [spec.l1_entries, spec.l2_entries].map(level),
            upper: [PhysAddr(0); _],
            last_shift: PAGE_SHIFT,
        }
    }

    /// With the shift of the page's size.
    #[inline(always)]
    pub fn find(&mut self, vaddr: VirtAddr) -> Option<(Found, u32)> {
        let shifts = [self.last_shift, self.last_shift ^ PAGE_SHIFT ^ HUGE_SHIFT];
        let find = |level: &mut Level| {
            shifts.into_iter().find(|&shift| {
                level.find(level.place(key(vaddr, shift))).map(|slot| level.promote(slot)).is_some()
            })
        };
        if let Some(shift) = find(&mut self.levels[0]) {
            self.last_shift = shift;
            return Some((Found::First, shift));
        }
        self.last_shift = find(&mut self.levels[1])?;
        self.levels[0].touch(key(vaddr, self.last_shift));
        Some((Found::Second, self.last_shift))
    }

    /// Returns the entries that have to be read: those below the last that is remembered.
    pub fn insert<'a>(&mut self, vaddr: VirtAddr, walk: &'a Walk) -> &'a [PhysAddr] {
        self.last_shift = walk.page_shift();
        self.levels.iter_mut().for_each(|level| _ = level.touch(key(vaddr, walk.page_shift())));
        let entries = &walk.entries[..walk.levels];
        let mut is_known = |entry: &PhysAddr| {
            let place = (entry.0 >> 3 ^ entry.0 >> PAGE_SHIFT) as usize % UPPER_ENTRIES;
            std::mem::replace(&mut self.upper[place], *entry) == *entry
        };
        let known = entries[..walk.levels - 1].iter().rposition(&mut is_known);
        &entries[known.map_or(0, |level| level + 1)..]
    }

    pub fn flush(&mut self) {
        self.levels.iter_mut().for_each(Level::clear_all);
        self.upper.fill(PhysAddr(0));
    }

    pub fn flush_page(&mut self, vaddr: VirtAddr) {
        for level in &mut self.levels {
            for shift in [PAGE_SHIFT, HUGE_SHIFT] {
                level
                    .find(level.place(key(vaddr, shift)))
                    .into_iter()
                    .for_each(|slot| level.clear(slot));
            }
        }
    }
}
