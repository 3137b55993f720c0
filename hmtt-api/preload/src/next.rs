//! The functions that the hooks stand in front of.
//!
//! All are looked up together, at the first call to any: later on, `dlsym` would wait for the
//! loader's lock and clear the program's `dlerror`. It does not allocate when it succeeds.
#![allow(clippy::missing_safety_doc)]

use core::ffi::{CStr, c_int, c_void};
use core::mem;
use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use hmtt_runtime::file_name;
use libc::{
    clockid_t, off_t, pthread_cond_t, pthread_mutex_t, pthread_rwlock_t, pthread_spinlock_t,
    timespec,
};

pub type Pointer = *mut c_void;

/// Exports `$name`, whose body has `$caller` as well as the arguments. Each hook has the contract of
/// the C function that it stands for, which makes passing its arguments on sound.
macro_rules! hooks {
    ($(fn $name:ident($caller:ident; $($argument:ident: $type:ty),*) -> $result:ty $body:block)*) => {$(
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> $result {
            hmtt_runtime::with_caller!($name::hook)
        }

        mod $name {
            use super::*;

            pub unsafe extern "C" fn hook($($argument: $type,)* $caller: Caller) -> $result {
                // SAFETY: see above.
                unsafe { $body }
            }
        }
    )*};
}

macro_rules! functions {
    ($(fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty $(= $version:literal)?;)*) => {
        #[allow(non_snake_case)]
        pub struct Addresses {
            $(pub $name: AtomicUsize,)*
        }

        pub static ADDRESSES: Addresses = Addresses { $($name: AtomicUsize::new(0),)* };

        fn look_up_all() {
            $(
                let name = concat!(stringify!($name), "\0").as_bytes();
                let name = CStr::from_bytes_until_nul(name).unwrap_or_default();
                ADDRESSES.$name.store(look_up(name, None$(.or(Some($version)))?), Ordering::Relaxed);
            )*
        }

        $(
            #[inline(always)]
            pub unsafe fn $name($($argument: $type),*) -> $result {
                if ADDRESSES.$name.load(Ordering::Relaxed) == 0 {
                    resolve();
                }
                let address = ADDRESSES.$name.load(Ordering::Relaxed);
                // SAFETY: glibc has a function of this name and type, whose contract the caller keeps.
                unsafe { mem::transmute::<usize, unsafe extern "C" fn($($type),*) -> $result>(address)($($argument),*) }
            }
        )*
    };
}

type Mutex = *mut pthread_mutex_t;
type RwLock = *mut pthread_rwlock_t;
type Deadline = *const timespec;

functions! {
    fn malloc(size: usize) -> Pointer;
    fn free(object: Pointer) -> ();
    fn calloc(count: usize, size: usize) -> Pointer;
    fn realloc(object: Pointer, size: usize) -> Pointer;
    fn memalign(alignment: usize, size: usize) -> Pointer;
    fn aligned_alloc(alignment: usize, size: usize) -> Pointer;
    fn posix_memalign(object: *mut Pointer, alignment: usize, size: usize) -> c_int;
    fn valloc(size: usize) -> Pointer;
    fn pvalloc(size: usize) -> Pointer;
    fn malloc_usable_size(object: Pointer) -> usize;

    fn mmap(start: Pointer, size: usize, access: c_int, flags: c_int, file: c_int, offset: off_t) -> Pointer;
    fn mmap64(start: Pointer, size: usize, access: c_int, flags: c_int, file: c_int, offset: off_t) -> Pointer;
    fn munmap(start: Pointer, size: usize) -> c_int;
    fn mremap(start: Pointer, size: usize, new_size: usize, flags: c_int, target: Pointer) -> Pointer;

    fn pthread_mutex_lock(mutex: Mutex) -> c_int;
    fn pthread_mutex_trylock(mutex: Mutex) -> c_int;
    fn pthread_mutex_timedlock(mutex: Mutex, deadline: Deadline) -> c_int;
    fn pthread_mutex_clocklock(mutex: Mutex, clock: clockid_t, deadline: Deadline) -> c_int;
    fn pthread_mutex_unlock(mutex: Mutex) -> c_int;
    fn pthread_rwlock_rdlock(lock: RwLock) -> c_int;
    fn pthread_rwlock_tryrdlock(lock: RwLock) -> c_int;
    fn pthread_rwlock_timedrdlock(lock: RwLock, deadline: Deadline) -> c_int;
    fn pthread_rwlock_clockrdlock(lock: RwLock, clock: clockid_t, deadline: Deadline) -> c_int;
    fn pthread_rwlock_wrlock(lock: RwLock) -> c_int;
    fn pthread_rwlock_trywrlock(lock: RwLock) -> c_int;
    fn pthread_rwlock_timedwrlock(lock: RwLock, deadline: Deadline) -> c_int;
    fn pthread_rwlock_clockwrlock(lock: RwLock, clock: clockid_t, deadline: Deadline) -> c_int;
    fn pthread_rwlock_unlock(lock: RwLock) -> c_int;
    fn pthread_spin_lock(lock: *mut pthread_spinlock_t) -> c_int;
    fn pthread_spin_trylock(lock: *mut pthread_spinlock_t) -> c_int;
    fn pthread_spin_unlock(lock: *mut pthread_spinlock_t) -> c_int;
    fn pthread_cond_wait(condition: *mut pthread_cond_t, mutex: Mutex) -> c_int = c"GLIBC_2.3.2";
    fn pthread_cond_timedwait(condition: *mut pthread_cond_t, mutex: Mutex, deadline: Deadline) -> c_int = c"GLIBC_2.3.2";
    fn pthread_cond_clockwait(condition: *mut pthread_cond_t, mutex: Mutex, clock: clockid_t, deadline: Deadline) -> c_int;

    fn dlclose(library: Pointer) -> c_int;
    fn __cyg_profile_func_enter(function: Pointer, call: Pointer) -> ();
    fn __cyg_profile_func_exit(function: Pointer, call: Pointer) -> ();
}

/// 0 if there is none. Without a version, glibc before 2.36 gives the oldest.
pub fn look_up(name: &CStr, version: Option<&CStr>) -> usize {
    // SAFETY: both are C strings.
    unsafe {
        match version {
            Some(version) => libc::dlvsym(libc::RTLD_NEXT, name.as_ptr(), version.as_ptr()).addr(),
            None => libc::dlsym(libc::RTLD_NEXT, name.as_ptr()).addr(),
        }
    }
}

#[cold]
pub fn resolve() {
    static DONE: AtomicBool = AtomicBool::new(false);
    if !DONE.load(Ordering::Acquire) {
        look_up_all();
        crate::code::resolve();
        crate::operators::resolve();
        DONE.store(true, Ordering::Release);
    }
}

pub fn is_same_file(one: usize, other: usize) -> bool {
    file_name(one) == file_name(other)
}
