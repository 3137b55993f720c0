//! The program and its libraries, in the order in which the loader searches them.
//!
//! `dlsym` would do, but an old glibc has it in a library that may not be loaded. It also allocates
//! when it fails, which would move the program's objects, and clears the program's `dlerror`.

mod symbols;

use core::ffi::{c_char, c_int, c_void};
use core::sync::atomic::{AtomicPtr, Ordering};
use core::{iter, ptr};

use hmtt_runtime::weak;

pub use symbols::Symbols;

/// The start of `struct link_map`, which debuggers rely on, in glibc and in musl.
#[repr(C)]
pub struct Library {
    pub bias: usize,
    name: AtomicPtr<c_char>,
    /// Tags and their values, up to a tag of 0.
    pub dynamic: *const [usize; 2],
    next: *const Library,
}

/// The start of `struct r_debug`.
#[repr(C)]
struct List {
    version: c_int,
    first: *const Library,
}

unsafe extern "C" {
    static _DYNAMIC: [usize; 2];
}

/// Only for start-up and within [`while_unchanged`]: nothing else keeps the list as it is.
pub fn all() -> impl Iterator<Item = &'static Library> {
    let (of_glibc, of_musl) = (weak!("_r_debug"), weak!("_dl_debug_addr"));
    // SAFETY: glibc has the list itself, and musl a pointer to it. Its links are null or entries.
    unsafe {
        let list = (of_musl as *const *const List).as_ref().map_or(of_glibc as _, |list| *list);
        let first = list.as_ref().and_then(|list| list.first.as_ref());
        iter::successors(first, |library| library.next.as_ref())
    }
}

pub fn before_shim() -> impl Iterator<Item = &'static Library> {
    all().take_while(|library| !library.is_shim())
}

pub fn after_shim() -> impl Iterator<Item = &'static Library> {
    all().skip_while(|library| !library.is_shim()).skip(1)
}

pub fn hide_shim() {
    if let Some(shim) = all().find(|library| library.is_shim()) {
        shim.name.store(c"".as_ptr().cast_mut(), Ordering::Relaxed);
    }
}

/// Runs `search` under the lock that keeps libraries from coming and going.
pub fn while_unchanged<T, F: Fn() -> Option<T>>(search: F) -> Option<T> {
    unsafe extern "C" fn once<T, F: Fn() -> Option<T>>(
        _: *mut libc::dl_phdr_info,
        _: usize,
        job: *mut c_void,
    ) -> c_int {
        // SAFETY: it is the job below, which outlives this call.
        let (search, found) = unsafe { &mut *job.cast::<(F, Option<T>)>() };
        *found = search();
        1
    }
    let mut job = (search, None);
    // SAFETY: the callback is given the job that it expects.
    unsafe { libc::dl_iterate_phdr(Some(once::<T, F>), (&raw mut job).cast()) };
    job.1
}

impl Library {
    pub fn is_shim(&self) -> bool {
        ptr::eq(self.dynamic, &raw const _DYNAMIC)
    }

    /// The value of a tag of the dynamic section.
    pub fn value(&self, tag: usize) -> Option<usize> {
        // SAFETY: no entry is read after the last.
        let entries = (0..).map_while(|index| unsafe { self.dynamic.wrapping_add(index).as_ref() });
        let mut entries = entries.take_while(|entry| entry[0] != 0);
        entries.find(|entry| entry[0] == tag).map(|entry| entry[1])
    }

    /// The table that a tag points to, or null. glibc adds the bias to some tags, and musl to none.
    pub fn table<T>(&self, tag: usize) -> *const T {
        let address = self.value(tag).map(|at| if at < self.bias { at + self.bias } else { at });
        ptr::with_exposed_provenance(address.unwrap_or(0))
    }
}
