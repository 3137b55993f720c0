//! Objects of the program's own pools. The C function finds the caller, and so the site.

use hmtt_runtime::is_off;

use crate::c;

/// Declares an object that the program's own pool has just handed out.
#[inline(always)]
pub fn pool_alloc<T>(start: *const T, size: usize) {
    if !is_off() {
        c::hmtt_pool_alloc(start.cast(), size);
    }
}

/// Declares that the object at `start` is about to go back to its pool.
#[inline]
pub fn pool_free<T>(start: *const T) {
    if !is_off() {
        c::hmtt_pool_free(start.cast());
    }
}
