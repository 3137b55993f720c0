//! C++'s `new` and `delete`.
//!
//! The standard library's operators call `malloc`, and a program's own may do anything, so both are
//! simply jumped to. Those of an allocator such as jemalloc pass `malloc` by but are interchangeable
//! with it, so it is called in their place; likewise when C++ comes only with a plug-in. A failure
//! jumps to the real operator, so that no exception passes through the shim.

use core::arch::naked_asm;
use core::mem;
use core::sync::atomic::{AtomicUsize, Ordering};

use hmtt_runtime::Caller;

use crate::heap;
use crate::libraries::{self, Symbols};
use crate::next::{self, Pointer};

#[repr(C)]
struct Operator {
    /// What to jump to, or 0 to use `malloc`.
    forward: AtomicUsize,
    /// The one that the program started with, or 0.
    global: AtomicUsize,
    name: &'static str,
    is_aligned: bool,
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
                global: AtomicUsize::new(0),
                name: stringify!($name),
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

/// Unless the shim records, every operator that there is is jumped to.
pub fn look_up_all(records: bool) {
    let providers = || {
        let libraries = libraries::after_shim().map(|library| library.symbols());
        libraries.filter(|symbols| symbols.defines("_Znwm") || symbols.defines("_ZdlPv"))
    };
    let Some(first) = providers().next() else { return };
    let is_allocator = first.address("malloc") == Some(next::address(&next::ADDRESSES.malloc));
    for symbols in providers() {
        for operator in ALL.iter().filter(|it| it.global.load(Ordering::Relaxed) == 0) {
            let address = symbols.address(operator.name).unwrap_or(0);
            operator.global.store(address, Ordering::Relaxed);
            if !(records && is_allocator) {
                operator.forward.store(address, Ordering::Relaxed);
            }
        }
    }
}

/// The result, unless there is a function to jump to.
#[repr(C)]
struct Outcome(usize, usize);

/// An operator can be the first hook that is called.
fn forward(operator: &Operator) -> Option<Outcome> {
    next::address(&next::ADDRESSES.malloc);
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
            return Outcome(0, real(operator));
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
fn real(operator: &Operator) -> usize {
    let is_cpp_library = |symbols: &Symbols| symbols.defines("_ZSt15get_new_handlerv");
    let of_plug_in = || {
        let libraries = libraries::after_shim().map(|library| library.symbols());
        let (mut standard, mut any) = (None, None);
        for symbols in libraries {
            let address = symbols.address(operator.name);
            standard = standard.or(address.filter(|_| is_cpp_library(&symbols)));
            any = any.or(address);
        }
        standard.or(any)
    };
    match operator.global.load(Ordering::Relaxed) {
        0 => libraries::while_unchanged(of_plug_in).unwrap_or_else(|| crate::abort()),
        global => global,
    }
}

const _: () = assert!(mem::offset_of!(Operator, forward) == 0);
