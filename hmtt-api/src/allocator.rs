use std::alloc::{GlobalAlloc, Layout, System};

use crate::{pool_alloc, pool_free};

/// Reports the objects of an allocator that the shim cannot see: one that is linked into the
/// program, or any in a static program.
///
/// ```
/// #[global_allocator]
/// static ALLOCATOR: hmtt_api::Traced = hmtt_api::Traced(std::alloc::System);
/// # assert_eq!(vec![7; 100].iter().sum::<i32>(), 700);
/// ```
#[derive(Clone, Copy, Debug, Default)]
pub struct Traced<A = System>(pub A);

#[inline(always)]
fn allocated(object: *mut u8, size: usize) -> *mut u8 {
    pool_alloc(object, size);
    object
}

// SAFETY: every call goes on to `A` unchanged, under the contract that the caller keeps, and
// recording neither allocates nor unwinds.
unsafe impl<A: GlobalAlloc> GlobalAlloc for Traced<A> {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        allocated(unsafe { self.0.alloc(layout) }, layout.size())
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        allocated(unsafe { self.0.alloc_zeroed(layout) }, layout.size())
    }

    #[inline]
    unsafe fn dealloc(&self, object: *mut u8, layout: Layout) {
        pool_free(object);
        // SAFETY: as above.
        unsafe { self.0.dealloc(object, layout) }
    }

    #[inline]
    unsafe fn realloc(&self, old: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        pool_free(old);
        // SAFETY: as above.
        let new = unsafe { self.0.realloc(old, layout, size) };
        if new.is_null() {
            pool_alloc(old, layout.size());
        }
        allocated(new, size)
    }
}
