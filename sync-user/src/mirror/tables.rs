//! The daemon's copy of one address space's page tables, and how an observation changes it.

use std::collections::BTreeMap;
use std::ops::Range;

use hmtt_hook_abi::{Cause, Fault, Observation, entry};
use hmtt_protocol::PAGE_SIZE;
use hmtt_protocol::event::Origin;

use super::change::{Change, Run};
use super::leaf::{Leaf, PER_TABLE, Seen};

const BLOCK: u64 = entry::PER_TABLE * PAGE_SIZE;

/// The form of the machine's page tables.
#[derive(Clone, Copy, Default)]
pub struct Paging {
    /// That of the top table.
    pub levels: u64,
    /// The bits of an entry that are its address.
    pub addresses: u64,
}

/// Each map's key is the first address that its value translates.
#[derive(Default)]
pub struct Tables {
    paging: Paging,
    leaves: BTreeMap<u64, Box<Leaf>>,
    huge: BTreeMap<u64, Run>,
    /// The physical addresses of the tables from level 2 up.
    upper: [BTreeMap<u64, u64>; 4],
    /// A huge page was split unseen, so its other entries were assumed.
    pub has_guessed: bool,
}

impl Tables {
    pub fn new(paging: Paging) -> Self {
        Self { paging, ..Self::default() }
    }

    /// `origin` judges a new entry.
    pub fn observe(
        &mut self,
        seen: &Observation,
        entries: &[u64],
        origin: impl Fn(u64) -> Origin,
        emit: &mut impl FnMut(Change),
    ) {
        let (level, only_adds) = (u64::from(seen.level), Cause::only_adds(seen.cause as u8));
        let addresses = self.paging.addresses;
        if level == 1 {
            let block = seen.vaddr & !(BLOCK - 1);
            let entries = &entries[..seen.count as usize];
            let leaf = match self.leaves.get_mut(&block) {
                Some(leaf) if leaf.paddr == seen.tables[0] => leaf,
                _ => {
                    self.note_upper(seen, emit);
                    self.new_leaf(block, seen.tables[0], entries.len(), emit)
                }
            };
            return leaf.update(
                Seen { vaddr: seen.vaddr, entries, addresses, only_adds },
                origin,
                emit,
            );
        }
        let size = u64::from(seen.count) << entry::shift(level);
        let page = entry::page(entries[0], level, addresses).map(|paddr| Run {
            vaddr: seen.vaddr,
            paddr,
            size,
        });
        if page.is_none() && only_adds {
            return;
        }
        self.note_upper(seen, emit);
        if page.is_none() || self.huge.get(&seen.vaddr) != page.as_ref() {
            self.clear(seen.vaddr..seen.vaddr + size, level, emit);
            if let Some(run) = page {
                self.huge.insert(run.vaddr, run);
                emit(Change::Map { run, huge: true, origin: origin(entries[0]) });
            }
        }
    }

    /// Returns false if the tables above the entry are not known, as after a loss.
    #[inline]
    pub fn observe_fault(
        &mut self,
        fault: &Fault,
        origin: impl Fn(u64) -> Origin,
        emit: &mut impl FnMut(Change),
    ) -> bool {
        let (block, addresses) = (fault.vaddr & !(BLOCK - 1), self.paging.addresses);
        let leaf = match self.leaves.get_mut(&block) {
            Some(leaf) if leaf.paddr == fault.table => leaf,
            _ if self.upper[0].contains_key(&(block & !(entry::GIGABYTE - 1))) => {
                self.new_leaf(block, fault.table, 1, emit)
            }
            _ => return false,
        };
        let Fault { vaddr, entry: value, .. } = *fault;
        match leaf.add(vaddr, value, addresses) {
            Some(run) => emit(Change::Map { run, huge: false, origin: origin(value) }),
            None => leaf.update(
                Seen { vaddr, entries: &[value], addresses, only_adds: true },
                origin,
                emit,
            ),
        }
        true
    }

    /// For an entry of a known table of level 2 that holds only huge pages.
    pub fn add_huge(
        &mut self,
        vaddr: u64,
        value: u64,
        origin: Origin,
        emit: &mut impl FnMut(Change),
    ) {
        let Some(paddr) = entry::page(value, 2, self.paging.addresses) else { return };
        let run = Run { vaddr, paddr, size: BLOCK };
        let before = self.huge.insert(vaddr, run);
        if before != Some(run) {
            before.into_iter().for_each(|run| emit(Change::Unmap(run)));
            emit(Change::Map { run, huge: true, origin });
        }
    }

    /// The table of level 2 whose first entry translates `vaddr`.
    pub fn directory(&self, vaddr: u64) -> Option<u64> {
        self.upper[0].get(&vaddr).copied()
    }

    /// Whether there is a table for the largest page that fits into `range`, which is not empty.
    pub fn reach(&self, range: &Range<u64>) -> bool {
        let tables = |level| {
            let shift = entry::shift(level + 1);
            range.start >> shift << shift..range.end
        };
        match (2..=3).rfind(|&level| (range.end - range.start) >> entry::shift(level) != 0) {
            Some(level) => self.upper[level as usize - 2].range(tables(level)).next().is_some(),
            None => self.leaves.range(tables(1)).next().is_some(),
        }
    }

    pub fn clear_all(&mut self, emit: &mut impl FnMut(Change)) {
        self.clear(0..u64::MAX, 6, emit);
    }

    /// Removes the pages in a range, and its tables below `level`.
    fn clear(&mut self, range: Range<u64>, level: u64, emit: &mut impl FnMut(Change)) {
        for (block, mut leaf) in self.leaves.extract_if(range.clone(), |_, _| true) {
            leaf.clear(block, emit);
            emit(Change::TableFree { paddr: leaf.paddr, vaddr: block, level: 1 });
        }
        for (_, run) in self.huge.extract_if(range.clone(), |_, _| true) {
            emit(Change::Unmap(run));
        }
        for (level, tables) in (2..).zip(&mut self.upper[..level as usize - 2]) {
            for (vaddr, paddr) in tables.extract_if(range.clone(), |_, _| true) {
                emit(Change::TableFree { paddr, vaddr, level });
            }
        }
    }

    fn note_upper(&mut self, seen: &Observation, emit: &mut impl FnMut(Change)) {
        for level in (u64::from(seen.level).max(2)..=self.paging.levels).rev() {
            let vaddr = seen.vaddr >> entry::shift(level + 1) << entry::shift(level + 1);
            let paddr = seen.tables[level as usize - 1];
            let before = self.upper[level as usize - 2].insert(vaddr, paddr);
            if before == Some(paddr) {
                continue;
            }
            if let Some(paddr) = before {
                emit(Change::TableFree { paddr, vaddr, level: level as u8 });
            }
            // A table has taken the place of a page of 1 GiB.
            if self.huge.get(&vaddr).is_some_and(|run| run.size >> entry::shift(level + 1) != 0) {
                self.huge.remove(&vaddr).into_iter().for_each(|run| emit(Change::Unmap(run)));
            }
            emit(Change::Table { paddr, vaddr, level: level as u8 });
        }
    }

    /// `seen` of its entries are about to be compared.
    #[cold]
    fn new_leaf(
        &mut self,
        block: u64,
        paddr: u64,
        seen: usize,
        emit: &mut impl FnMut(Change),
    ) -> &mut Box<Leaf> {
        if let Some(old) = self.leaves.get(&block) {
            emit(Change::TableFree { paddr: old.paddr, vaddr: block, level: 1 });
        }
        let leaf = self.leaves.entry(block).or_insert_with(|| Leaf::empty(paddr));
        leaf.paddr = paddr;
        emit(Change::Table { paddr, vaddr: block, level: 1 });
        if let Some(run) = self.huge.remove(&block) {
            emit(Change::Unmap(run));
            emit(Change::Map { run, huge: false, origin: Origin::Existing });
            leaf.fill(run.paddr);
            self.has_guessed |= seen != PER_TABLE;
        }
        leaf
    }
}
