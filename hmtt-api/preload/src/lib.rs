//! The `LD_PRELOAD` shim. Calls to the allocator and to locks come in, and go on unchanged to the
//! function that would have had them; what they did goes out to the daemon.
// The shim that `hmtt` carries leaves `std` out, which would load libgcc into every program.
#![cfg_attr(panic = "abort", no_std)]

#[macro_use]
mod next;
mod code;
mod heap;
mod locks;
mod mappings;
mod operators;

use core::ffi::{c_char, c_int};

type Strings = *const *const c_char;

#[link(name = "c")]
unsafe extern "C" {
    static mut environ: Strings;
    safe fn abort() -> !;
}

#[cfg(panic = "abort")]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    abort()
}

/// AddressSanitizer refuses to start behind a preload, though this one passes every call on to it.
#[unsafe(no_mangle)]
extern "C" fn __asan_default_options() -> *const c_char {
    c"verify_asan_link_order=0".as_ptr()
}

/// Runs before every other constructor, and before the C library has set `environ`.
#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: unsafe extern "C" fn(c_int, Strings, Strings) = {
    unsafe extern "C" fn construct(_count: c_int, _arguments: Strings, environment: Strings) {
        // SAFETY: the loader passes the process's environment, and no other thread runs yet. The
        // handler makes system calls and nothing else.
        unsafe {
            if environ.is_null() {
                environ = environment;
            }
            next::resolve();
            hmtt_runtime::note_process();
            libc::pthread_atfork(None, None, Some(child));
        }
    }
    unsafe extern "C" fn child() {
        hmtt_runtime::note_process();
    }
    construct
};
