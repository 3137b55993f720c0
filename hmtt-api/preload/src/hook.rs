//! The two shapes of a hook. Each hook has the contract of the C function that it stands for, which
//! makes passing its arguments on sound.
//!
//! Where glibc has two different functions of one name, each gets a hook of its own, such as
//! `fn f_old as "f@GLIBC_2.2.5"`, and its version a line in `exports.map`.

/// Exports `$name`, whose body has `$caller` as well as the arguments.
macro_rules! hooks {
    ($(
        fn $name:ident $(as $symbol:literal)? ($caller:ident; $($argument:ident: $type:ty),*)
            -> $result:ty $body:block
    )*) => {$(
        $(core::arch::global_asm!(concat!(".symver ", stringify!($name), ", ", $symbol));)?

        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> $result {
            hmtt_runtime::with_caller!($name::hook)
        }

        mod $name {
            use super::*;

            #[allow(unused_unsafe)]
            pub unsafe extern "C" fn hook($($argument: $type,)* $caller: Caller) -> $result {
                // SAFETY: see above.
                unsafe { $body }
            }
        }
    )*};
}

/// Exports `$name`, whose body only looks at the argument registers. The real function is then
/// jumped to, so it has any number of arguments, and its true caller.
macro_rules! glances {
    ($(fn $name:ident $(as $symbol:literal)? ($arguments:pat) $body:block)*) => {$(
        $(core::arch::global_asm!(concat!(".symver ", stringify!($name), ", ", $symbol));)?

        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name() {
            core::arch::naked_asm!(
                ".cfi_startproc",
                "push rax; push r9; push r8; push rcx; push rdx; push rsi; push rdi",
                ".cfi_adjust_cfa_offset 56",
                "mov rdi, rsp",
                "call {glance}",
                "mov r11, rax",
                "pop rdi; pop rsi; pop rdx; pop rcx; pop r8; pop r9; pop rax",
                ".cfi_adjust_cfa_offset -56",
                "jmp r11",
                ".cfi_endproc",
                glance = sym $name::glance,
            )
        }

        mod $name {
            use super::*;

            #[allow(unused_unsafe)]
            pub unsafe extern "C" fn glance($arguments: &[usize; 6]) -> usize {
                let next = crate::next::address(&crate::next::ADDRESSES.$name);
                // SAFETY: see above.
                unsafe { $body };
                next
            }
        }
    )*};
}

/// Those in the registers, and then those on the stack.
///
/// # Safety
/// `registers` must be a glance's own, and no more may be taken than the call has.
pub unsafe fn all_arguments(registers: &[usize; 6]) -> impl Iterator<Item = usize> {
    // A glance has `rax` and the return address between the two.
    let stack = core::ptr::with_exposed_provenance::<usize>(registers.as_ptr().addr() + 8 * 8);
    // SAFETY: the caller vouches for their number.
    registers.iter().copied().chain((0..).map(move |index| unsafe { *stack.add(index) }))
}
