//! Libraries that go away, and the calls that `-finstrument-functions` adds.

use core::ffi::c_int;
use core::sync::atomic::{AtomicBool, Ordering};

use hmtt_runtime::{forget_code, record};

use crate::next::{self, ADDRESSES, Pointer};

/// Not if a library takes these calls: that is `hmtt-api`, or the program's own profiler.
static RECORDS_FUNCTIONS: AtomicBool = AtomicBool::new(false);

pub fn resolve() {
    let next = ADDRESSES.__cyg_profile_func_enter.load(Ordering::Relaxed);
    let in_libc = next::look_up(c"gnu_get_libc_version", None);
    RECORDS_FUNCTIONS.store(next::is_same_file(next, in_libc), Ordering::Relaxed);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn dlclose(library: Pointer) -> c_int {
    // SAFETY: the caller keeps the contract of `dlclose`.
    let outcome = unsafe { next::dlclose(library) };
    forget_code();
    outcome
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __cyg_profile_func_enter(function: Pointer, call: Pointer) {
    if RECORDS_FUNCTIONS.load(Ordering::Relaxed) {
        record(|thread| thread.enter(function.addr()));
    } else {
        // SAFETY: the arguments are the compiler's.
        unsafe { next::__cyg_profile_func_enter(function, call) }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __cyg_profile_func_exit(function: Pointer, call: Pointer) {
    if RECORDS_FUNCTIONS.load(Ordering::Relaxed) {
        record(|thread| thread.exit());
    } else {
        // SAFETY: the arguments are the compiler's.
        unsafe { next::__cyg_profile_func_exit(function, call) }
    }
}
