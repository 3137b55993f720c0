//! The `malloc` family. `reallocarray`, `strdup` and the like come here through the C library.

use core::ffi::c_int;

use hmtt_runtime::{Caller, Kind, detail, record};

use crate::next::{self, Pointer};
use crate::python;

#[inline(always)]
pub fn allocated(object: Pointer, size: usize, caller: Caller) -> Pointer {
    if !object.is_null() && python::is_followed() {
        allocated_in_python(detail::HEAP, object, size, caller);
    } else if !object.is_null() {
        record(
            #[inline(always)]
            |thread| thread.alloc(Kind::Alloc, detail::HEAP, object.addr(), size, caller),
        );
    }
    object
}

/// The thread itself need not be running Python.
#[inline(never)]
pub fn allocated_in_python(allocator: u8, object: Pointer, size: usize, caller: Caller) {
    record(|thread| match python::Stack::current() {
        Some(stack) => thread.alloc_for(&stack, allocator, (object.addr(), size), caller),
        None => thread.alloc(Kind::Alloc, allocator, object.addr(), size, caller),
    });
}

#[inline(always)]
pub fn freeing(object: Pointer) {
    if !object.is_null() {
        record(|thread| thread.free(detail::HEAP, object.addr()));
    }
}

/// One copy of the unwinder for all the rarer calls.
#[inline(never)]
pub fn allocated_rarely(object: Pointer, size: usize, caller: Caller) -> Pointer {
    allocated(object, size, caller)
}

/// The object has not ended after all.
#[cold]
#[inline(never)]
pub fn restored(object: Pointer, size: usize, caller: Caller) {
    record(|thread| thread.alloc(Kind::Restore, detail::HEAP, object.addr(), size, caller));
}

#[unsafe(no_mangle)]
unsafe extern "C" fn free(object: Pointer) {
    freeing(object);
    // SAFETY: the caller keeps the contract of `free`.
    unsafe { next::free(object) }
}

hooks! {
    fn hmtt_shim_warm_up(caller;) -> () {
        record(|thread| thread.warm_up(caller));
    }

    fn malloc(caller; size: usize) -> Pointer {
        allocated(next::malloc(size), size, caller)
    }

    fn calloc(caller; count: usize, size: usize) -> Pointer {
        allocated_rarely(next::calloc(count, size), count.wrapping_mul(size), caller)
    }

    fn realloc(caller; old: Pointer, size: usize) -> Pointer {
        // Before the call, during which another thread may be given the old address.
        freeing(old);
        let new = next::realloc(old, size);
        if new.is_null() && size != 0 && !old.is_null() {
            restored(old, next::malloc_usable_size(old), caller);
        }
        allocated_rarely(new, size, caller)
    }

    fn memalign(caller; alignment: usize, size: usize) -> Pointer {
        allocated_rarely(next::memalign(alignment, size), size, caller)
    }

    fn aligned_alloc(caller; alignment: usize, size: usize) -> Pointer {
        allocated_rarely(next::aligned_alloc(alignment, size), size, caller)
    }

    fn posix_memalign(caller; object: *mut Pointer, alignment: usize, size: usize) -> c_int {
        let error = next::posix_memalign(object, alignment, size);
        if error == 0 {
            allocated_rarely(*object, size, caller);
        }
        error
    }

    fn valloc(caller; size: usize) -> Pointer {
        allocated_rarely(next::valloc(size), size, caller)
    }

    fn pvalloc(caller; size: usize) -> Pointer {
        allocated_rarely(next::pvalloc(size), size, caller)
    }
}
