//! The `LD_PRELOAD` shim. Calls to the allocator and to locks come in, and go on unchanged to the
//! function that would have had them; what they did goes out to the daemon.

#[macro_use]
mod next;
mod code;
mod heap;
mod locks;
mod mappings;
mod operators;

/// Other libraries' constructors may call a hook before this has run.
#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = {
    extern "C" fn construct() {
        next::resolve();
        hmtt_runtime::note_process();
        // SAFETY: the handler makes system calls and nothing else.
        unsafe { libc::pthread_atfork(None, None, Some(child)) };
    }
    unsafe extern "C" fn child() {
        hmtt_runtime::note_process();
    }
    construct
};
