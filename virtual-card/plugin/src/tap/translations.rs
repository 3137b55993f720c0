//! Remembers QEMU's answers, because asking takes several times as long as the rest of an access.

use hmtt_protocol::{PAGE_SHIFT, VirtAddr};

use crate::qemu::{self, AccessInfo};
use crate::stream::{Access, PAGES, place_of};

const KINDS: usize = 256;
/// The era lies above a page's number.
const ERA: u64 = 1 << (u64::BITS - PAGE_SHIFT);

/// The pages whose physical address the card knows. They are forgotten whenever a CPU could have done the same.
pub struct Translations {
    era: u64,
    keys: [u64; PAGES],
}

impl Translations {
    pub fn new() -> Self {
        Self { era: ERA, keys: [0; _] }
    }

    /// Whether all from `first` to `last` lies in one page, and that is known.
    #[inline(always)]
    pub fn has(&self, first: VirtAddr, last: VirtAddr) -> bool {
        self.keys[place_of(first)] == last.0 >> PAGE_SHIFT | self.era
    }

    pub fn insert(&mut self, vaddr: VirtAddr) {
        self.keys[place_of(vaddr)] = vaddr.0 >> PAGE_SHIFT | self.era;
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
    /// The size less one.
    pub reach: u16,
    access: u16,
}

impl Kind {
    #[inline(always)]
    pub fn access(self) -> Access {
        Access(self.access.into())
    }
}

/// What each [`AccessInfo`] means.
pub struct Kinds([Kind; KINDS]);

impl Kinds {
    pub fn new() -> Self {
        Self([Kind { info: 0, reach: 0, access: 0 }; KINDS])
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
            let shift = qemu::qemu_plugin_mem_size_shift(info);
            let access = Access::of_kind(shift, qemu::qemu_plugin_mem_is_store(info));
            self.0[Self::slot(info)] =
                Kind { info, reach: (1 << shift) - 1, access: access.0 as u16 };
            self.0[Self::slot(info)]
        })
    }
}
