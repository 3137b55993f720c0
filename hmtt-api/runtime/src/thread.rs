//! Finds the calling thread's recorder, and guards it against re-entry.

use core::arch::{asm, global_asm};
use core::cell::Cell;
use core::ptr;
use core::sync::atomic::{Ordering, compiler_fence};

use crate::{Recorder, process, switch};

#[repr(C)]
struct Thread {
    /// Differs from the process's in a new thread, and after `fork`.
    generation: Cell<u32>,
    /// How many recorders are in use. A signal handler that interrupts one gets the next.
    depth: Cell<u32>,
    recorders: [Cell<*mut Recorder>; 3],
}

// `thread_local!` in a shared library goes through `__tls_get_addr`, which may call `malloc`.
global_asm!(
    ".pushsection .tbss.hmtt_thread, \"awT\", @nobits",
    ".globl hmtt_thread",
    ".hidden hmtt_thread",
    ".balign 32",
    "hmtt_thread: .zero {size}",
    ".popsection",
    size = const size_of::<Thread>(),
);

#[inline(always)]
fn current() -> &'static Thread {
    let thread: *const Thread;
    // SAFETY: this is the initial-exec sequence for the variable above. It starts as zeros, which
    // are a valid `Thread`, and the reference stays within one call on this thread.
    unsafe {
        asm!(
            "mov {0}, qword ptr [rip + hmtt_thread@GOTTPOFF]",
            "add {0}, qword ptr fs:0",
            out(reg) thread,
            options(nostack, readonly),
        );
        &*thread
    }
}

/// Runs `write` with this thread's recorder, if a daemon is listening.
#[inline(always)]
pub fn record<T>(write: impl FnOnce(&mut Recorder) -> T) -> Option<T> {
    if switch::is_off() {
        return None;
    }
    let thread = current();
    let depth = thread.depth.get();
    thread.depth.set(depth + 1);
    compiler_fence(Ordering::SeqCst);
    let mut recorder = thread.recorders[0].get();
    if depth != 0 || recorder.is_null() || thread.generation.get() != process::generation() {
        recorder = find_recorder(thread, depth);
    }
    // SAFETY: a recorder is never unmapped, and belongs to one depth of one living thread.
    let result = unsafe { recorder.as_mut() }.map(write);
    compiler_fence(Ordering::SeqCst);
    thread.depth.set(depth);
    result
}

#[cold]
fn find_recorder(thread: &Thread, depth: u32) -> *mut Recorder {
    let Some(generation) = process::start() else { return ptr::null_mut() };
    if thread.generation.get() != generation {
        thread.recorders.iter().for_each(|recorder| recorder.set(ptr::null_mut()));
        compiler_fence(Ordering::SeqCst);
        thread.generation.set(generation);
    }
    let recorder = thread.recorders.get(depth as usize).and_then(|recorder| {
        if recorder.get().is_null() {
            recorder.set(process::claim(ptr::from_ref(thread).addr())?);
        }
        Some(recorder.get())
    });
    recorder.unwrap_or_else(|| {
        process::count_dropped();
        ptr::null_mut()
    })
}
