//! C++'s `new` and `delete`.
//!
//! The standard library's operators call `malloc`, and a program's own may do anything, so both are
//! simply jumped to. Those of an allocator such as jemalloc pass `malloc` by but are interchangeable
//! with it, so it is called in their place; likewise when C++ comes only with a plug-in. A failure
//! jumps to the real operator, so that no exception passes through the shim.

use core::arch::{asm, naked_asm};
use core::ffi::CStr;
use core::sync::atomic::{AtomicUsize, Ordering};
use core::{mem, ptr};

use hmtt_runtime::{Caller, file_name};

use crate::heap;
use crate::next::{self, ADDRESSES, Pointer};

#[repr(C)]
struct Operator {
    /// What to jump to, or 0 to use `malloc`.
    forward: AtomicUsize,
    name: &'static str,
    is_aligned: bool,
}

impl Operator {
    fn name(&self) -> &CStr {
        CStr::from_bytes_until_nul(self.name.as_bytes()).unwrap_or_default()
    }
}

macro_rules! operators {
    (new: $($new:ident $aligned:literal),*; delete: $($delete:ident),*;) => {
        $(operators!(@one $new, $aligned, new);)*
        $(operators!(@one $delete, false, delete);)*
        static ALL: &[&Operator] = &[$(&$new::OPERATOR,)* $(&$delete::OPERATOR),*];
    };
    (@one $name:ident, $aligned:literal, $stand_in:ident) => {
        #[allow(non_snake_case)]
        mod $name {
            use super::*;

            pub(super) static OPERATOR: Operator = Operator {
                forward: AtomicUsize::new(0),
                name: concat!(stringify!($name), "\0"),
                is_aligned: $aligned,
            };

            #[unsafe(naked)]
            #[unsafe(no_mangle)]
            unsafe extern "C" fn $name() {
                naked_asm!(
                    ".cfi_startproc",
                    "lea rcx, [rip + {operator}]",
                    "mov r11, [rcx]",
                    "test r11, r11",
                    "jnz 2f",
                    "push rbp; .cfi_adjust_cfa_offset 8",
                    "movq xmm0, rsp",
                    "push rdi; push rsi; push rdx; push rdx; .cfi_adjust_cfa_offset 32",
                    "mov rdx, rcx",
                    "call {stand_in}",
                    "mov r11, rdx",
                    "pop rdx; pop rdx; pop rsi; pop rdi; pop rbp; .cfi_adjust_cfa_offset -40",
                    "test r11, r11",
                    "jnz 2f",
                    "ret",
                    "2: jmp r11",
                    ".cfi_endproc",
                    operator = sym OPERATOR,
                    stand_in = sym $stand_in,
                )
            }
        }
    };
}

operators! {
    new: _Znwm false, _Znam false, _ZnwmRKSt9nothrow_t false, _ZnamRKSt9nothrow_t false,
        _ZnwmSt11align_val_t true, _ZnamSt11align_val_t true,
        _ZnwmSt11align_val_tRKSt9nothrow_t true, _ZnamSt11align_val_tRKSt9nothrow_t true;
    delete: _ZdlPv, _ZdaPv, _ZdlPvm, _ZdaPvm, _ZdlPvRKSt9nothrow_t, _ZdaPvRKSt9nothrow_t,
        _ZdlPvSt11align_val_t, _ZdaPvSt11align_val_t, _ZdlPvmSt11align_val_t, _ZdaPvmSt11align_val_t,
        _ZdlPvSt11align_val_tRKSt9nothrow_t, _ZdaPvSt11align_val_tRKSt9nothrow_t;
}

/// Asked of a weak symbol, because a `dlsym` that fails allocates and would move the program's objects.
fn has_cpp_library() -> bool {
    let address: usize;
    // SAFETY: this reads the symbol's entry in the global offset table.
    unsafe {
        asm!(
            ".weak _ZSt15get_new_handlerv",
            "mov {}, qword ptr [rip + _ZSt15get_new_handlerv@GOTPCREL]",
            out(reg) address,
            options(nostack, readonly),
        );
    }
    address != 0
}

pub fn resolve() {
    if !has_cpp_library() {
        return;
    }
    let new = next::look_up(c"_Znwm", None);
    if new != 0 && !next::is_same_file(new, ADDRESSES.malloc.load(Ordering::Relaxed)) {
        for operator in ALL {
            operator.forward.store(next::look_up(operator.name(), None), Ordering::Relaxed);
        }
    }
    // SAFETY: this drops the message of a failed look-up, which is not the program's.
    unsafe { libc::dlerror() };
}

/// The result, unless there is a function to jump to.
#[repr(C)]
struct Outcome(usize, usize);

/// An operator can be the first hook that is called.
fn forward(operator: &Operator) -> Option<Outcome> {
    next::resolve();
    Some(operator.forward.load(Ordering::Relaxed))
        .filter(|next| *next != 0)
        .map(|next| Outcome(0, next))
}

unsafe extern "C" fn new(
    size: usize,
    alignment: usize,
    operator: &Operator,
    caller: Caller,
) -> Outcome {
    forward(operator).unwrap_or_else(|| {
        // SAFETY: any size can be asked for, and the alignment is the compiler's.
        let object = unsafe {
            if operator.is_aligned {
                next::memalign(alignment, size.max(1))
            } else {
                next::malloc(size.max(1))
            }
        };
        if object.is_null() {
            return Outcome(0, real(operator, caller));
        }
        Outcome(heap::allocated_rarely(object, size, caller).addr(), 0)
    })
}

unsafe extern "C" fn delete(object: Pointer, _: usize, operator: &Operator) -> Outcome {
    forward(operator).unwrap_or_else(|| {
        heap::freeing(object);
        // SAFETY: the object came from `new` above, or from an operator that is as good as `malloc`.
        unsafe { next::free(object) };
        Outcome(0, 0)
    })
}

/// The operator that the caller would have reached, which knows how to fail.
#[cold]
fn real(operator: &Operator, caller: Caller) -> usize {
    let global = next::look_up(operator.name(), None);
    if global != 0 {
        return global;
    }
    let file = file_name(caller.return_address()).unwrap_or(ptr::null());
    [file, c"libstdc++.so.6".as_ptr(), c"libc++abi.so.1".as_ptr()]
        .into_iter()
        .filter(|library| !library.is_null())
        .find_map(|library| {
            // SAFETY: these are C strings, and nothing new is loaded.
            let local = unsafe {
                let library = libc::dlopen(library, libc::RTLD_LAZY | libc::RTLD_NOLOAD);
                (!library.is_null())
                    .then(|| libc::dlsym(library, operator.name().as_ptr()).addr())?
            };
            (local != 0 && !next::is_same_file(local, resolve as *const () as usize))
                .then_some(local)
        })
        .unwrap_or_else(|| crate::abort())
}

const _: () = assert!(mem::offset_of!(Operator, forward) == 0);
