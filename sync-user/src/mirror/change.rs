//! What changes in page tables.

use hmtt_protocol::event::Origin;
use rustc_hash::FxHashMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Run {
    pub vaddr: u64,
    pub paddr: u64,
    pub size: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Map { run: Run, huge: bool, origin: Origin },
    Unmap(Run),
    Table { paddr: u64, vaddr: u64, level: u8 },
    TableFree { paddr: u64, vaddr: u64, level: u8 },
}

/// Where each table's frame was last seen. After a loss, a frame can turn up in a new place before
/// its old one is looked at again, and the old one must then not free it.
#[derive(Default)]
pub struct Places(FxHashMap<u64, (u64, u8)>);

impl Places {
    #[inline]
    pub fn pass(&mut self, change: Change, mut emit: impl FnMut(Change)) {
        match change {
            Change::Table { paddr, vaddr, level } => {
                if let Some((vaddr, level)) = self.0.insert(paddr, (vaddr, level)) {
                    emit(Change::TableFree { paddr, vaddr, level });
                }
            }
            Change::TableFree { paddr, vaddr, level } => {
                if self.0.get(&paddr) != Some(&(vaddr, level)) {
                    return;
                }
                self.0.remove(&paddr);
            }
            _ => {}
        }
        emit(change);
    }
}
