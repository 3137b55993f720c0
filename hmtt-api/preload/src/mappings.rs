//! Anonymous mappings that the program makes itself. Those inside glibc's `malloc` do not come here.

use core::ffi::{CStr, c_int};

use hmtt_runtime::{Caller, Kind, detail, file_name, record};
use libc::off_t;

use crate::next::{self, Pointer};
use crate::{heap, python};

const PAGE: usize = 4096;

fn begin(kind: Kind, start: Pointer, size: usize, caller: Caller) {
    if kind == Kind::Alloc && python::is_followed() && is_pythons_module(caller) {
        return heap::allocated_in_python(detail::MMAP, start, size, caller);
    }
    record(|thread| thread.alloc(kind, detail::MMAP, start.addr(), size, caller));
}

/// Other mappings in a Python process are arenas, which many lines share with the one that needed them first.
fn is_pythons_module(caller: Caller) -> bool {
    // SAFETY: it is a C string, and its file stays loaded while it calls.
    let path = file_name(caller.return_address()).map(|it| unsafe { CStr::from_ptr(it) });
    let name = path.and_then(|path| path.to_bytes().rsplit(|byte| *byte == b'/').next());
    name.is_some_and(|name| name.starts_with(b"mmap.cpython-"))
}

/// Returns whether these are arguments that the kernel would take.
fn end(start: Pointer, size: usize) -> bool {
    let is_valid = start.addr().is_multiple_of(PAGE)
        && size != 0
        && start.addr().saturating_add(size) <= 1 << 56;
    if is_valid {
        record(|thread| thread.unmap(start.addr(), size.next_multiple_of(PAGE)));
    }
    is_valid
}

#[inline(always)]
fn mapped(start: Pointer, size: usize, flags: c_int, caller: Caller) -> Pointer {
    if start != libc::MAP_FAILED && flags & libc::MAP_ANONYMOUS != 0 {
        begin(Kind::Alloc, start, size, caller);
    } else if start != libc::MAP_FAILED && flags & libc::MAP_FIXED != 0 {
        end(start, size);
    }
    start
}

#[unsafe(no_mangle)]
unsafe extern "C" fn munmap(start: Pointer, size: usize) -> c_int {
    end(start, size);
    // SAFETY: the caller keeps the contract of `munmap`.
    unsafe { next::munmap(start, size) }
}

hooks! {
    fn mmap(caller; start: Pointer, size: usize, access: c_int, flags: c_int, file: c_int, offset: off_t) -> Pointer {
        mapped(next::mmap(start, size, access, flags, file, offset), size, flags, caller)
    }

    fn mmap64(caller; start: Pointer, size: usize, access: c_int, flags: c_int, file: c_int, offset: off_t) -> Pointer {
        mapped(next::mmap64(start, size, access, flags, file, offset), size, flags, caller)
    }

    fn mremap(caller; old: Pointer, size: usize, new_size: usize, flags: c_int, target: Pointer) -> Pointer {
        let has_ended = flags & libc::MREMAP_DONTUNMAP == 0 && end(old, size);
        let new = next::mremap(old, size, new_size, flags, target);
        if new != libc::MAP_FAILED {
            begin(Kind::Alloc, new, new_size, caller);
        } else if has_ended {
            begin(Kind::Restore, old, size, caller);
        }
        new
    }
}
