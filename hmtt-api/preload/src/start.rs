//! What the shim does once in each program: it finds out where it is, and whether it can record.

use core::ffi::{c_char, c_int};
use core::mem;
use core::sync::atomic::{AtomicBool, Ordering};

use hmtt_ring_abi::Sign;
use hmtt_runtime::{note_code_may_go, note_process, on_failure, turn_off, weak};

use crate::{allocators, code, libraries, next, operators, python, seccomp, signs};

pub type Strings = *const *mut c_char;

unsafe extern "C" {
    pub static mut environ: Strings;
}

/// With glibc it runs before every other constructor, and before the C library has set `environ`.
#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: unsafe extern "C" fn(c_int, Strings, Strings) = {
    type Handler = Option<extern "C" fn()>;
    type AtFork = unsafe extern "C" fn(Handler, Handler, Handler, usize) -> c_int;

    unsafe extern "C" fn construct(_count: c_int, _arguments: Strings, environment: Strings) {
        let at_fork = weak!("__register_atfork");
        // SAFETY: glibc's loader passes the process's environment, and no other thread runs yet.
        // The handler makes system calls and nothing else.
        unsafe {
            if is_recent_glibc() && environ.is_null() {
                environ = environment;
            }
            hmtt_start_shim();
            if let Some(at_fork) = mem::transmute::<usize, Option<AtFork>>(at_fork) {
                at_fork(None, None, Some(note_process), 0);
            }
        }
    }
    construct
};

fn is_recent_glibc() -> bool {
    weak!("_dl_find_object") != 0
}

/// Called by the constructor, or by a hook that comes before it.
#[cold]
#[unsafe(no_mangle)]
extern "C" fn hmtt_start_shim() {
    static HAS_STARTED: AtomicBool = AtomicBool::new(false);
    if HAS_STARTED.swap(true, Ordering::AcqRel) {
        return;
    }
    next::look_up_all();
    let obstacle = obstacle();
    operators::look_up_all(obstacle.is_none());
    if let Some(sign) = obstacle {
        signs::raise(sign);
        return turn_off();
    }
    if libraries::before_shim().any(|library| library.symbols().defines("malloc")) {
        signs::raise(Sign::OwnMalloc);
    }
    on_failure(|| {
        signs::raise(if seccomp::has_refused() { Sign::Seccomp } else { Sign::Unreachable });
    });
    note_code_may_go(false);
    note_process();
    code::choose_who_records_functions();
    allocators::follow();
    python::find();
}

fn obstacle() -> Option<Sign> {
    // A sanitizer owns the layout of memory, and would not let a ring be mapped.
    let is_sanitizer =
        |library: &libraries::Library| library.symbols().defines("__sanitizer_get_allocated_size");
    if libraries::all().any(is_sanitizer) {
        // AddressSanitizer refuses to start behind a library that has a name.
        libraries::hide_shim();
        Some(Sign::Sanitizer)
    } else if !is_recent_glibc() {
        Some(Sign::OtherLibc)
    } else if !seccomp::accepts_inherited_filters() {
        Some(Sign::Seccomp)
    } else {
        None
    }
}
