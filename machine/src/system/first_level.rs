//! One CPU's first cache of data. Nearly all accesses end here, so a hit takes no search.

use hmtt_protocol::{LINE_SHIFT, VirtAddr};

use super::level::Slot;
use crate::spec::CacheSpec;
use crate::{Line, Picoseconds};

const HINTS: usize = 1 << 12;
const NO_LINE: Line = Line::MAX >> 1;
/// In a key: this CPU alone has the line, and has written it.
const OWNED: u64 = 1;

#[derive(Clone, Copy)]
#[repr(align(32))]
pub(super) struct Entry {
    key: u64,
    /// When its data arrives.
    pub ready: Picoseconds,
    /// A bit for each byte that was touched here.
    pub used: u64,
    /// Who made it, if the line is owned.
    pub last_store: u64,
}

impl Entry {
    const EMPTY: Self = Self::new(NO_LINE, 0);

    pub const fn new(line: Line, ready: Picoseconds) -> Self {
        Self { key: line << 1, ready, used: 0, last_store: 0 }
    }

    #[inline(always)]
    pub fn line(&self) -> Line {
        self.key >> 1
    }

    #[inline(always)]
    pub fn is_owned(&self) -> bool {
        self.key & OWNED != 0
    }

    #[inline(always)]
    pub fn allows(&self, is_write: bool) -> bool {
        self.key & OWNED >= u64::from(is_write)
    }

    #[inline(always)]
    pub fn set_owned(&mut self, is_owned: bool) {
        self.key = self.key & !OWNED | u64::from(is_owned);
    }
}

pub(super) struct FirstLevel {
    pub entries: Box<[Entry]>,
    /// By entry: when it was last used, and its line's slot in the last level.
    stamps: Box<[u64]>,
    pub shared_slots: Box<[Slot]>,
    /// By a hash of the virtual line, which is known sooner: the entry that last had such a one.
    hints: Box<[u16; HINTS]>,
    set_mask: u64,
    ways: usize,
}

#[inline(always)]
fn hint_of(vaddr: VirtAddr) -> usize {
    let line = vaddr.0 >> LINE_SHIFT;
    (line ^ line >> 12) as usize % HINTS
}

impl FirstLevel {
    pub fn new(spec: CacheSpec) -> Self {
        let count = (spec.sets() * spec.ways) as usize;
        Self {
            entries: vec![Entry::EMPTY; count].into(),
            stamps: vec![0; count].into(),
            shared_slots: vec![0; count].into(),
            hints: Box::new([0; HINTS]),
            set_mask: spec.sets() - 1,
            ways: spec.ways as usize,
        }
    }

    /// Finds most lines that are here, and counts that as a use at `stamp`.
    #[inline(always)]
    pub fn guess(
        &mut self,
        vaddr: VirtAddr,
        line: Line,
        stamp: u64,
    ) -> Option<(usize, &mut Entry)> {
        let index = usize::from(self.hints[hint_of(vaddr)]);
        // SAFETY: a hint is 0 or the index of an entry, and there is a stamp for each entry.
        let (entry, last_use) = unsafe {
            (self.entries.get_unchecked_mut(index), self.stamps.get_unchecked_mut(index))
        };
        (entry.line() == line).then(|| {
            *last_use = stamp;
            (index, entry)
        })
    }

    #[inline(always)]
    fn set_of(&self, line: Line) -> std::ops::Range<usize> {
        let first = (line & self.set_mask) as usize * self.ways;
        first..first + self.ways
    }

    #[inline(always)]
    pub fn find(&self, line: Line) -> Option<usize> {
        let set = self.set_of(line);
        Some(set.start + self.entries[set].iter().position(|entry| entry.line() == line)?)
    }

    #[inline(always)]
    pub fn note_use(&mut self, index: usize, vaddr: VirtAddr, stamp: u64) {
        self.stamps[index] = stamp;
        self.hints[hint_of(vaddr)] = index as u16;
    }

    /// The entry that has to make room for `line`.
    #[inline(always)]
    pub fn oldest(&self, line: Line) -> usize {
        let set = self.set_of(line);
        let ages = self.stamps[set.clone()].iter().zip(0..).map(|(stamp, way)| stamp << 4 | way);
        set.start + ages.min().unwrap_or(0) as usize % 16
    }

    /// Empties the entry. Returns what it held, with the slot in the last level.
    #[inline(always)]
    pub fn take(&mut self, index: usize) -> Option<(Entry, Slot)> {
        let entry = std::mem::replace(&mut self.entries[index], Entry::EMPTY);
        self.stamps[index] = 0;
        (entry.line() != NO_LINE).then_some((entry, self.shared_slots[index]))
    }
}
