//! The `LD_PRELOAD` shim. Calls to the allocator and to locks come in, and go on unchanged to the
//! function that would have had them; what they did goes out to the daemon.
//!
//! Any process may inherit it, so it needs next to nothing of the C library. Where it cannot
//! record, it only passes calls on, and leaves a sign for the daemon.
// The shim that `hmtt` carries leaves `std` out, which would load libgcc into every program.
#![cfg_attr(panic = "abort", no_std)]

#[macro_use]
mod hook;
mod allocators;
mod c11;
mod code;
mod exec;
mod heap;
mod libraries;
mod locks;
mod mappings;
mod next;
mod operators;
mod python;
mod seccomp;
mod signs;
mod start;

unsafe extern "C" {
    safe fn abort() -> !;
}

#[cfg(panic = "abort")]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    abort()
}
