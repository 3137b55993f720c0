//! One CPU's TLB for user data: 1,536 entries in 12 ways, shared by pages of all sizes.

use hmtt_protocol::{PAGE_SHIFT, VirtAddr};

use crate::CacheShape;

const SHAPE: CacheShape = CacheShape { sets: 128, ways: 12 };
const EMPTY: u64 = u64::MAX;

/// Each set has its most recently used entry first.
#[derive(Clone)]
pub struct Tlb(Box<[[u64; SHAPE.ways as usize]]>);

impl Default for Tlb {
    fn default() -> Self {
        Self(vec![[EMPTY; SHAPE.ways as usize]; SHAPE.sets as usize].into())
    }
}

impl Tlb {
    pub fn flush(&mut self) {
        self.0.as_flattened_mut().fill(EMPTY);
    }

    #[inline]
    fn place(&mut self, vaddr: VirtAddr, shift: u32) -> (&mut [u64], u64) {
        let page = vaddr.0 >> shift;
        (&mut self.0[(page % SHAPE.sets) as usize], page << 6 | u64::from(shift))
    }

    #[inline]
    pub fn hits(&mut self, vaddr: VirtAddr) -> bool {
        [PAGE_SHIFT, 21, 30].into_iter().any(|shift| {
            let (set, key) = self.place(vaddr, shift);
            set.iter().position(|&way| way == key).map(|way| set[..=way].rotate_right(1)).is_some()
        })
    }

    /// For a page of `1 << shift` bytes.
    pub fn insert(&mut self, vaddr: VirtAddr, shift: u32) {
        let (set, key) = self.place(vaddr, shift);
        set.rotate_right(1);
        set[0] = key;
    }
}
