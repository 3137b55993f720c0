//! Tables that are read at random, where a TLB miss would cost as much as the cache miss.

use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};

const HUGE_PAGE: usize = 2 << 20;

pub(crate) fn in_huge_pages<T: Clone>(value: T, count: usize) -> Vec<T> {
    let mut table = Vec::<T>::with_capacity(count);
    let start = table.as_mut_ptr().cast::<u8>();
    let skipped = start.align_offset(HUGE_PAGE);
    let length = (count * size_of::<T>()).saturating_sub(skipped) / HUGE_PAGE * HUGE_PAGE;
    if length > 0 {
        // SAFETY: the range lies in the vector, and the advice changes no byte. It may be refused.
        unsafe { libc::madvise(start.add(skipped).cast(), length, libc::MADV_HUGEPAGE) };
    }
    table.resize(count, value);
    table
}

#[inline(always)]
pub(crate) fn prefetch<T>(address: *const T) {
    // SAFETY: a prefetch reads nothing, and every x86-64 CPU has the instruction.
    unsafe { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }
}
