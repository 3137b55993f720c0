//! Remembers QEMU's answers, because asking takes several times as long as the rest of an access.

use hmtt_protocol::{PAGE_SHIFT, PhysAddr, VirtAddr};

use crate::qemu::{self, AccessInfo};

const PAGES: usize = 1024;
const KINDS: usize = 256;
/// A page number has 36 bits that matter. The era fills the rest of a key.
const ERA: u64 = 1 << 36;

/// Virtual to physical addresses, forgotten whenever a CPU could have done the same.
pub struct Translations {
    era: u64,
    /// A key, and what to add to a virtual address.
    pages: [(u64, u64); PAGES],
}

impl Translations {
    pub fn new() -> Self {
        Self { era: ERA, pages: [(0, 0); PAGES] }
    }

    #[inline(always)]
    fn slot(&self, vaddr: VirtAddr) -> (usize, u64) {
        let page = vaddr.0 >> PAGE_SHIFT;
        (page as usize % PAGES, (page % ERA) | self.era)
    }

    #[inline(always)]
    pub fn get(&self, vaddr: VirtAddr) -> Option<PhysAddr> {
        let (index, key) = self.slot(vaddr);
        let (known, distance) = self.pages[index];
        (known == key).then_some(PhysAddr(vaddr.0.wrapping_add(distance)))
    }

    pub fn insert(&mut self, vaddr: VirtAddr, paddr: PhysAddr) {
        let (index, key) = self.slot(vaddr);
        self.pages[index] = (key, paddr.0.wrapping_sub(vaddr.0));
    }

    pub fn forget(&mut self) {
        match self.era.checked_add(ERA) {
            Some(next) => self.era = next,
            None => *self = Self::new(),
        }
    }
}

#[derive(Clone, Copy)]
pub struct Kind {
    info: AccessInfo,
    pub size: u16,
    pub write: bool,
}

/// What each [`AccessInfo`] means.
pub struct Kinds([Kind; KINDS]);

impl Kinds {
    pub fn new() -> Self {
        Self([Kind { info: 0, size: 0, write: false }; KINDS])
    }

    #[inline(always)]
    fn slot(info: AccessInfo) -> usize {
        (info.wrapping_mul(0x9e37_79b1) >> (32 - KINDS.ilog2())) as usize
    }

    #[inline(always)]
    pub fn known(&self, info: AccessInfo) -> Option<Kind> {
        Some(self.0[Self::slot(info)]).filter(|kind| kind.info == info)
    }

    pub fn learn(&mut self, info: AccessInfo) -> Kind {
        self.known(info).unwrap_or_else(|| {
            let size = 1 << qemu::qemu_plugin_mem_size_shift(info);
            self.0[Self::slot(info)] =
                Kind { info, size, write: qemu::qemu_plugin_mem_is_store(info) };
            self.0[Self::slot(info)]
        })
    }
}
