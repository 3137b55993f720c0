//! One hook for all the functions of the table, and a stub for each that leads to it.

use core::arch::naked_asm;
use core::ffi::CStr;
use core::sync::atomic::{AtomicUsize, Ordering};
use core::{mem, ptr};

use hmtt_runtime::system::Arguments;
use hmtt_runtime::{Caller, file_name, with_caller};

use super::table::{FUNCTIONS, Shape};
use crate::heap;
use crate::next::Pointer;

const STUB_SIZE: usize = 16;

type Function = unsafe extern "C" fn(usize, usize, usize, usize, usize, usize) -> usize;

/// Where each function of the table really is, or 0.
pub static REAL: [AtomicUsize; FUNCTIONS.len()] = [const { AtomicUsize::new(0) }; _];

pub fn stub(index: usize) -> usize {
    (stubs as *const () as usize).next_multiple_of(STUB_SIZE) + index * STUB_SIZE
}

/// Each passes an address within itself as a float, which takes no argument's register.
#[unsafe(naked)]
unsafe extern "C" fn stubs() {
    naked_asm!(
        ".cfi_startproc",
        ".rept {count}",
        ".balign {size}",
        "lea r11, [rip]",
        "jmp 2f",
        ".endr",
        "2: movq xmm1, r11",
        "jmp {enter}",
        ".cfi_endproc",
        count = const FUNCTIONS.len(),
        size = const STUB_SIZE,
        enter = sym enter,
    )
}

#[unsafe(naked)]
unsafe extern "C" fn enter() {
    with_caller!(hook)
}

#[allow(clippy::too_many_arguments)]
unsafe extern "C" fn hook(
    a: usize,
    b: usize,
    c: usize,
    d: usize,
    e: usize,
    f: usize,
    caller: Caller,
    within_stub: f64,
) -> usize {
    let index = (within_stub.to_bits() as usize - stub(0)) / STUB_SIZE;
    let (real, arguments) = (REAL[index].load(Ordering::Relaxed), [a, b, c, d, e, f]);
    // These functions call each other, and only the outermost call counts.
    let from = file_name(caller.return_address());
    let is_inner = from == file_name(real) || from == file_name(stub(0));
    let shape = if is_inner { &[] } else { FUNCTIONS[index].1 };
    // SAFETY: the table says what the arguments are, and the caller keeps the function's contract.
    unsafe {
        let old = old_object(shape, &arguments);
        heap::freeing(old);
        let result = mem::transmute::<usize, Function>(real)(a, b, c, d, e, f);
        match new_object(shape, &arguments, result) {
            (new, size) if !new.is_null() => _ = heap::allocated_rarely(new, size, caller),
            // Only this allocator knows the size. If the daemon has read the end already, the
            // object's accesses are left unknown.
            (_, 1..) if !old.is_null() && !shape.contains(&b'f') => heap::restored(old, 0, caller),
            _ => {}
        }
        result
    }
}

/// The object that the call is about to end, or null.
#[inline(never)]
unsafe fn old_object(shape: Shape, arguments: &Arguments) -> Pointer {
    let mut objects = shape.iter().zip(arguments).filter_map(|(letter, &argument)| match letter {
        b'p' | b'f' | b'x' => Some(argument),
        // SAFETY: the caller vouches for the shape.
        b'r' => unsafe { (argument as *const usize).as_ref() }.copied(),
        _ => None,
    });
    objects.next().unwrap_or(0) as Pointer
}

/// The object that the call has made, or null, and the size that was asked for.
#[inline(never)]
unsafe fn new_object(shape: Shape, arguments: &Arguments, result: usize) -> (Pointer, usize) {
    let (mut object, mut size) = (result, None);
    for (letter, &argument) in shape.iter().zip(arguments) {
        match letter {
            b'n' => size = Some(argument.saturating_mul(size.unwrap_or(1))),
            // SAFETY: the caller vouches for the shape, by which the call has written the place.
            b'o' | b'r' if result as i32 == 0 => object = unsafe { *(argument as *const usize) },
            b'o' | b'r' => object = 0,
            b't' if result != 0 => {
                // SAFETY: likewise, by which the result is a C string.
                size = Some(unsafe { CStr::from_ptr(result as _) }.count_bytes() + 1)
            }
            // It may grow by the third argument more.
            b'x' => {
                return (
                    argument as Pointer,
                    result.min(arguments[1].saturating_add(arguments[2])),
                );
            }
            _ => {}
        }
    }
    size.map_or((ptr::null_mut(), 0), |size| (object as Pointer, size))
}
