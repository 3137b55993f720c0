//! The kernel's helpers, made safe.

use core::ffi::c_void;
use core::mem::MaybeUninit;

use aya_ebpf::EbpfContext;
use aya_ebpf::helpers::generated as helper;

use crate::shared::{layout, machine};

/// Integers and arrays of them. Gives zeros if nothing is mapped at `address`.
#[inline(always)]
pub fn read<T: Copy>(address: u64) -> T {
    let mut value = MaybeUninit::<T>::uninit();
    copy(value.as_mut_ptr(), size_of::<T>() as u64, address);
    // SAFETY: the helper fills the value even when it fails, and any bytes are an integer.
    unsafe { value.assume_init() }
}

/// Returns whether the source could be read.
#[inline(always)]
pub fn copy<T>(to: *mut T, bytes: u64, from: u64) -> bool {
    // SAFETY: the verifier checks the destination, and the helper survives any source.
    unsafe { helper::bpf_probe_read_kernel(to.cast(), bytes as u32, from as *const c_void) == 0 }
}

/// A word of the current process. 0 if it cannot be read.
#[inline(always)]
pub fn read_user(address: u64) -> u64 {
    let mut value = 0u64;
    // SAFETY: the destination is 8 bytes long, and the helper survives any source.
    unsafe { helper::bpf_probe_read_user((&raw mut value).cast(), 8, address as _) };
    value
}

#[inline(always)]
pub fn copy_text<const N: usize>(to: &mut [u8; N], from: u64) {
    // SAFETY: the destination is `N` bytes long, and the helper survives any source.
    unsafe { helper::bpf_probe_read_kernel_str(to.as_mut_ptr().cast(), N as u32, from as _) };
}

/// The struct that a global function was handed. The verifier insists on the check.
#[inline(always)]
pub fn lent<'a, T>(pointer: *mut T) -> Option<&'a mut T> {
    // SAFETY: callers pass a struct on their stack, which the verifier checks.
    unsafe { pointer.as_mut() }
}

/// `field!(task, task_mm)` reads the member that [`hmtt_hook_abi::Layout`] names so.
macro_rules! field {
    ($base:expr, $field:ident) => {
        $crate::kernel::field!($base, $field as u64)
    };
    ($base:expr, $field:ident as $type:ty) => {
        $crate::kernel::read::<$type>($base + $crate::shared::layout!($field))
    };
}
pub(crate) use field;

/// An argument of an fentry or fexit hook, as a number. Read directly, the verifier would know a
/// pointer's type and refuse arithmetic on it.
#[inline(always)]
pub fn argument(context: &impl EbpfContext, position: u8) -> u64 {
    read(context.as_ptr() as u64 + 8 * u64::from(position))
}

#[inline(always)]
pub fn now() -> u64 {
    // SAFETY: the helper takes nothing and cannot fail.
    unsafe { helper::bpf_ktime_get_ns() }
}

#[inline(always)]
pub fn cpu() -> u32 {
    // SAFETY: the helper takes nothing and cannot fail.
    unsafe { helper::bpf_get_smp_processor_id() }
}

/// The physical address that a `struct page` describes.
#[inline(always)]
pub fn page_address(page: u64) -> u64 {
    (page - machine!(page_array)).checked_div(layout!(page_size)).unwrap_or(0) << 12
}

/// How many pages a folio has.
#[inline(always)]
pub fn folio_pages(folio: u64) -> u64 {
    pages_by_flags(folio, read(folio))
}

/// The same, given its first word.
#[inline(always)]
pub fn pages_by_flags(folio: u64, flags: u64) -> u64 {
    let is_large = flags >> (layout!(page_head_bit) % 64) & 1 != 0;
    if is_large { 1 << (field!(folio, folio_order as u8) % 32) } else { 1 }
}

/// By a page's first word. Only the pages of programs and of files are ever called up to date.
#[inline(always)]
pub fn has_contents(flags: u64) -> bool {
    flags >> (layout!(page_contents_bit) % 64) & 1 != 0
}

/// What a turn of [`repeat`] returns.
pub const AGAIN: u64 = 0;
pub const DONE: u64 = 1;

/// Calls `turn` until it is done, at most `limit` times. The verifier does not unroll this loop.
///
/// Linux 6.1 checks only the first turn, and removes the branches which that cannot take. So a
/// part of `state` that the turns change and test must start as an [`unknown`] value.
#[inline(always)]
pub fn repeat<T>(limit: u32, state: &mut T, turn: extern "C" fn(u32, &mut T) -> u64) {
    // SAFETY: the kernel calls `turn` with `state`, and only until the helper returns.
    unsafe { helper::bpf_loop(limit, turn as *mut c_void, (state as *mut T).cast(), 0) };
}

/// Hides a value from the verifier, which does not follow it through a helper.
#[inline(always)]
pub fn unknown(value: u64) -> u64 {
    read(&raw const value as u64)
}

/// Hides a value's history from the compiler, so that it keeps a check which the verifier needs.
#[inline(always)]
pub fn opaque(value: u64) -> u64 {
    crate::shared::load(&raw const value)
}

/// Clears a struct of integers by words: the compiler would call a `memset` that goes by bytes.
#[inline(always)]
pub fn clear<T>(value: *mut T) {
    const { assert!(align_of::<T>() == 8) };
    for word in 0..size_of::<T>() / 8 {
        // SAFETY: the word lies inside the struct, which the verifier checks.
        unsafe { value.cast::<u64>().add(word).write_volatile(0) };
    }
}

/// The result of a turn, in a form that shows the verifier that it is 0 or 1.
#[inline(always)]
pub fn done_if(is_done: bool) -> u64 {
    opaque(is_done.into()) & DONE
}
