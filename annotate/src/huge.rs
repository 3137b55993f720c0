//! Tables that are read at random, where a TLB miss would cost as much as the cache miss.

use std::alloc::Layout;
use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
use std::hash::Hash;
use std::ptr::NonNull;

use allocator_api2::alloc::{AllocError, Allocator, Global};
use hashbrown::{Equivalent, HashMap};
use rustc_hash::FxBuildHasher;

const HUGE_PAGE: usize = 2 << 20;
const CACHE_LINE: usize = 64;

pub(crate) type HugeMap<V> = HashMap<u64, V, FxBuildHasher, HugePages>;
pub(crate) type HugeVec<T> = allocator_api2::vec::Vec<T, HugePages>;

/// Asks for huge pages wherever an allocation covers one.
#[derive(Clone, Copy, Default)]
pub(crate) struct HugePages;

// SAFETY: all memory comes from `Global`, and goes back to it.
unsafe impl Allocator for HugePages {
    fn allocate(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
        let memory = Global.allocate(layout)?;
        let start = memory.cast::<u8>().as_ptr();
        let skipped = start.align_offset(HUGE_PAGE);
        let length = layout.size().saturating_sub(skipped) / HUGE_PAGE * HUGE_PAGE;
        if length > 0 {
            // SAFETY: the range is ours, and the advice changes no byte. It may be refused.
            unsafe { libc::madvise(start.add(skipped).cast(), length, libc::MADV_HUGEPAGE) };
        }
        Ok(memory)
    }

    unsafe fn deallocate(&self, start: NonNull<u8>, layout: Layout) {
        // SAFETY: the caller vouches that `allocate` returned it.
        unsafe { Global.deallocate(start, layout) }
    }
}

pub(crate) fn in_huge_pages<T: Clone>(value: T, count: usize) -> HugeVec<T> {
    allocator_api2::vec::from_elem_in(value, count, HugePages)
}

#[inline(always)]
pub(crate) fn prefetch<T>(address: *const T) {
    // SAFETY: a prefetch reads nothing, and every x86-64 CPU has the instruction.
    unsafe { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }
}

/// Has the entry that is likely to be `key`'s fetched, without waiting for it.
#[inline(always)]
pub(crate) fn prefetch_entry<V>(map: &HugeMap<V>, key: u64) {
    /// Equal to any key that it is shown, which it therefore need not read.
    #[derive(Hash)]
    struct Likely(u64);

    impl Equivalent<u64> for Likely {
        fn equivalent(&self, _: &u64) -> bool {
            true
        }
    }

    if let Some((key, value)) = map.get_key_value(&Likely(key)) {
        prefetch(key);
        let start = std::ptr::from_ref(value).cast::<u8>();
        let offsets = (0..size_of::<V>()).step_by(CACHE_LINE).chain([size_of::<V>() - 1]);
        offsets.for_each(|offset| prefetch(start.wrapping_add(offset)));
    }
}
