//! The interface for C and C++. `include/hmtt.h` is generated from this file by `tests/header.rs`.

use std::ffi::{CStr, c_char, c_void};

use hmtt_runtime::{Caller, Kind, detail, is_off, record, with_caller};

use crate::announcements::announce;

/// # Safety
/// `text` must be null or a C string.
#[inline(always)]
unsafe fn announce_text(kind: Kind, words: &[u64], text: *const c_char) {
    if !is_off() {
        // SAFETY: the caller vouches for it.
        let text = if text.is_null() { c"" } else { unsafe { CStr::from_ptr(text) } };
        announce(kind, words, text.to_bytes());
    }
}

/// Whether a daemon takes this thread's events, in case a name is costly to make.
#[unsafe(no_mangle)]
pub extern "C" fn hmtt_is_recording() -> bool {
    crate::is_recording()
}

/// For this header's own use: whether this process is known to have no daemon, for good.
#[unsafe(no_mangle)]
pub extern "C" fn hmtt_is_off_() -> bool {
    is_off()
}

/// Begins a region of this thread's time. Regions nest.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hmtt_region_begin(name: *const c_char) {
    // SAFETY: the header asks for a C string.
    unsafe { announce_text(Kind::RegionBegin, &[], name) }
}

/// Ends this thread's innermost region.
#[unsafe(no_mangle)]
pub extern "C" fn hmtt_region_end() {
    announce(Kind::RegionEnd, &[], &[]);
}

/// Names `size` bytes from `start`, until they are freed or named again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hmtt_name_range(start: *const c_void, size: usize, name: *const c_char) {
    // SAFETY: the header asks for a C string.
    unsafe { announce_text(Kind::NameRange, &[start.addr() as u64, size as u64], name) }
}

/// Has `hmtt watch` report each access to `size` bytes from `start`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hmtt_sensitive(start: *const c_void, size: usize, name: *const c_char) {
    // SAFETY: the header asks for a C string.
    unsafe { announce_text(Kind::Sensitive, &[start.addr() as u64, size as u64], name) }
}

/// Declares an object that the program's own pool has just handed out. Null is ignored.
#[unsafe(naked)]
#[unsafe(no_mangle)]
pub extern "C" fn hmtt_pool_alloc(start: *const c_void, size: usize) {
    with_caller!(pool_alloc)
}

extern "C" fn pool_alloc(start: usize, size: usize, caller: Caller) {
    #[inline(never)]
    fn write(start: usize, size: usize, caller: Caller) {
        record(|thread| thread.alloc(Kind::Alloc, detail::POOL, start, size, caller));
    }
    if !is_off() && start != 0 {
        write(start, size, caller);
    }
}

/// Declares that the object at `start` is about to go back to its pool. Null is ignored.
#[unsafe(no_mangle)]
pub extern "C" fn hmtt_pool_free(start: *const c_void) {
    if !start.is_null() {
        record(|thread| thread.free(detail::POOL, start.addr()));
    }
}

/// Puts a value of the program's choice in the trace, at this exact place among the accesses.
#[unsafe(no_mangle)]
pub extern "C" fn hmtt_tag(value: u64) {
    crate::tag(value);
}

/// Records that a message is about to be sent. Its receiver gives the same channel and number.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hmtt_send(channel: *const c_char, message: u64, bytes: u64) {
    // SAFETY: the header asks for a C string.
    unsafe { announce_text(Kind::Send, &[message, bytes], channel) }
}

/// Records that a message has arrived, from this machine or another.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hmtt_receive(channel: *const c_char, message: u64, bytes: u64) {
    // SAFETY: the header asks for a C string.
    unsafe { announce_text(Kind::Receive, &[message, bytes], channel) }
}

/// Has the card record accesses again after a pause.
#[unsafe(no_mangle)]
pub extern "C" fn hmtt_card_start() {
    crate::card_start();
}

/// Has the card leave out all accesses until it is started. Events are still recorded.
#[unsafe(no_mangle)]
pub extern "C" fn hmtt_card_pause() {
    crate::card_pause();
}

/// Has the card leave out all accesses for the rest of the capture.
#[unsafe(no_mangle)]
pub extern "C" fn hmtt_card_stop() {
    crate::card_stop();
}

#[unsafe(no_mangle)]
extern "C" fn __cyg_profile_func_enter(function: usize, _call: usize) {
    record(|thread| thread.enter(function));
}

#[unsafe(no_mangle)]
extern "C" fn __cyg_profile_func_exit(_function: usize, _call: usize) {
    record(|thread| thread.exit());
}
