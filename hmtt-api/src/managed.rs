//! What the Java agent tells of its virtual machine. `java/agent.h` declares these for it alone:
//! they are no part of the API.

use std::ffi::{CStr, c_char};
use std::slice;

use hmtt_protocol::Authorship;
use hmtt_runtime::{CodePiece, SourceFrame, record};

#[repr(C)]
struct Frame {
    function: *const c_char,
    file: *const c_char,
    line: u32,
}

/// # Safety
/// So many frames must lie there, each with two C strings.
unsafe fn frames<'a>(first: *const Frame, count: usize) -> impl Iterator<Item = SourceFrame<'a>> {
    // SAFETY: the caller vouches for them.
    unsafe {
        slice::from_raw_parts(first, count).iter().map(|frame| SourceFrame {
            function: CStr::from_ptr(frame.function).to_bytes(),
            file: CStr::from_ptr(frame.file).to_bytes(),
            line: frame.line,
        })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hmtt_name_heap_(start: usize, size: usize, name: *const c_char) {
    // SAFETY: the agent passes a C string.
    record(|thread| thread.name_heap(start, size, unsafe { CStr::from_ptr(name) }.to_bytes()));
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hmtt_object_(start: usize, size: usize, stack: *const Frame, depth: usize) {
    // SAFETY: the agent passes so many frames.
    record(|thread| thread.alloc_at(start, size, unsafe { frames(stack, depth) }));
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hmtt_code_(
    start: usize,
    functions: *const Frame,
    function_count: usize,
    pieces: *const CodePiece,
    piece_count: usize,
) {
    // SAFETY: the agent passes so many of each.
    let (functions, pieces) =
        unsafe { (frames(functions, function_count), slice::from_raw_parts(pieces, piece_count)) };
    record(|thread| thread.name_code(start, functions, pieces));
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hmtt_is_library_(file: *const c_char) -> bool {
    // SAFETY: the agent passes a C string.
    Authorship::of(unsafe { CStr::from_ptr(file) }.to_bytes()) != Authorship::User
}
