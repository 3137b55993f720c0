//! Libraries that come and go, and the calls that `-finstrument-functions` adds.

use core::ffi::c_int;
use core::sync::atomic::{AtomicBool, Ordering};

use hmtt_ring_abi::Sign;
use hmtt_runtime::{forget_code, note_code_may_go, record};

use crate::next::{self, Pointer};
use crate::{libraries, signs};

/// Not if a library takes these calls: that is `hmtt-api`, or the program's own profiler.
static RECORDS_FUNCTIONS: AtomicBool = AtomicBool::new(false);

pub fn choose_who_records_functions() {
    let mut libraries = libraries::after_shim().map(|library| library.symbols());
    let next = libraries.find(|symbols| symbols.defines("__cyg_profile_func_enter"));
    let is_libc = next.is_some_and(|symbols| symbols.defines("gnu_get_libc_version"));
    RECORDS_FUNCTIONS.store(is_libc, Ordering::Relaxed);
}

// The loader searches by the rules of whoever has called it.
glances! {
    fn dlopen(&[file, flags, ..]) {
        before_loading(file, flags, false)
    }

    fn dlmopen(&[namespace, file, flags, ..]) {
        before_loading(file, flags, namespace != libc::LM_ID_BASE as usize)
    }
}

fn before_loading(file: usize, flags: usize, is_apart: bool) {
    let has = |flag: c_int| flags as c_int & flag != 0;
    if file != 0 && !has(libc::RTLD_NOLOAD) {
        note_code_may_go(true);
        if is_apart || has(libc::RTLD_DEEPBIND) {
            signs::raise(Sign::OwnScope);
        }
    }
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
