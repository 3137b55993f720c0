//! The kernel hooks.
//!
//! Linux has no one place where page tables are written. So after each path that may change a
//! range, a hook reads that range and reports what it holds; the daemon works out the difference.
//! Every record goes through one ring, and those whose order against memory accesses matters are
//! announced by a marker.
//!
//! The functions named `hmtt_…` are global, so the verifier checks each once however often it is
//! called. They take numbers and pointers to plain structs, and return a number.
//!
//! Kernel addresses are plain `u64`s here, and are only ever read through [`kernel::read`].
#![no_std]
#![no_main]
#![allow(internal_features)]
#![feature(core_intrinsics, macro_metavar_expr_concat)]

mod activity;
mod area;
mod census;
mod cgroup;
mod failure;
mod fault;
mod fentry;
mod kernel;
mod kernel_pages;
mod last_fault;
mod loss;
mod page_cache;
mod path;
mod process;
mod record;
mod request;
mod shared;
mod spare;
mod task;
mod thread_memory;
mod thread_notes;
mod tracepoints;
mod userfault;
mod walk;

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier refuses a program that can reach this.
    loop {}
}
