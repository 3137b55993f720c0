//! The functions that the hooks stand in front of.
#![allow(clippy::missing_safety_doc)]

use core::ffi::{c_int, c_void};
use core::sync::atomic::{AtomicUsize, Ordering};
use core::{mem, ptr};

use libc::{
    clockid_t, off_t, pthread_cond_t, pthread_mutex_t, pthread_rwlock_t, pthread_spinlock_t,
    timespec,
};

use crate::libraries;

unsafe extern "C" {
    /// The shim's start-up, which sets up every hook and so lies above this file.
    safe fn hmtt_start_shim();
}

pub type Pointer = *mut c_void;

macro_rules! functions {
    (
        $(fn $name:ident $(as $symbol:literal)? ($($argument:ident: $type:ty),*) -> $result:ty;)*
        jumped to: $($target:ident $(as $target_symbol:literal)?),*
    ) => {
        #[allow(non_snake_case)]
        pub struct Addresses {
            $(pub $name: AtomicUsize,)*
            $(pub $target: AtomicUsize,)*
        }

        pub static ADDRESSES: Addresses =
            Addresses { $($name: AtomicUsize::new(0),)* $($target: AtomicUsize::new(0),)* };

        static SYMBOLS: &[(&AtomicUsize, &str)] = &[
            $((&ADDRESSES.$name, [$($symbol,)? stringify!($name)][0]),)*
            $((&ADDRESSES.$target, [$($target_symbol,)? stringify!($target)][0]),)*
        ];

        $(
            #[inline(always)]
            pub unsafe fn $name($($argument: $type),*) -> $result {
                type Function = unsafe extern "C" fn($($type),*) -> $result;
                // SAFETY: it has this type, and the caller keeps its contract.
                unsafe { mem::transmute::<usize, Function>(address(&ADDRESSES.$name))($($argument),*) }
            }
        )*
    };
}

pub type Mutex = *mut pthread_mutex_t;
pub type Condition = *mut pthread_cond_t;
pub type Deadline = *const timespec;
type RwLock = *mut pthread_rwlock_t;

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
    fn pthread_cond_wait_old as "pthread_cond_wait@GLIBC_2.2.5"(condition: Condition, mutex: Mutex) -> c_int;
    fn pthread_cond_wait_new as "pthread_cond_wait@GLIBC_2.3.2"(condition: Condition, mutex: Mutex) -> c_int;
    fn pthread_cond_timedwait_old as "pthread_cond_timedwait@GLIBC_2.2.5"(condition: Condition, mutex: Mutex, deadline: Deadline) -> c_int;
    fn pthread_cond_timedwait_new as "pthread_cond_timedwait@GLIBC_2.3.2"(condition: Condition, mutex: Mutex, deadline: Deadline) -> c_int;
    fn pthread_cond_clockwait(condition: Condition, mutex: Mutex, clock: clockid_t, deadline: Deadline) -> c_int;

    fn mtx_lock(mutex: Mutex) -> c_int;
    fn mtx_trylock(mutex: Mutex) -> c_int;
    fn mtx_timedlock(mutex: Mutex, deadline: Deadline) -> c_int;
    fn mtx_unlock(mutex: Mutex) -> c_int;
    fn cnd_wait(condition: Condition, mutex: Mutex) -> c_int;
    fn cnd_timedwait(condition: Condition, mutex: Mutex, deadline: Deadline) -> c_int;

    fn dlclose(library: Pointer) -> c_int;
    fn __cyg_profile_func_enter(function: Pointer, call: Pointer) -> ();
    fn __cyg_profile_func_exit(function: Pointer, call: Pointer) -> ();

    jumped to: dlopen, dlmopen, prctl, syscall,
        execve, execv, execvp, execvpe, execl, execle, execlp, fexecve, system, popen,
        posix_spawn_old as "posix_spawn@GLIBC_2.2.5", posix_spawn_new as "posix_spawn@GLIBC_2.15",
        posix_spawnp_old as "posix_spawnp@GLIBC_2.2.5", posix_spawnp_new as "posix_spawnp@GLIBC_2.15"
}

pub fn look_up_all() {
    let is_missing = |(slot, _): &&(&AtomicUsize, &str)| slot.load(Ordering::Relaxed) == 0;
    for library in libraries::after_shim() {
        let symbols = library.symbols();
        for (slot, name) in SYMBOLS.iter().filter(is_missing) {
            slot.store(symbols.address(name).unwrap_or(0), Ordering::Relaxed);
        }
    }
    // musl has the one name for both, and its loader would have made up for that.
    let mmap = ADDRESSES.mmap.load(Ordering::Relaxed);
    ADDRESSES.mmap64.compare_exchange(0, mmap, Ordering::Relaxed, Ordering::Relaxed).ok();
}

#[inline(always)]
pub fn address(slot: &AtomicUsize) -> usize {
    match slot.load(Ordering::Relaxed) {
        0 => look_up_late(slot),
        address => address,
    }
}

/// For a hook that is called before the constructor. And before glibc 2.34, for the functions of a
/// libpthread or libdl that comes only with a plug-in.
#[cold]
fn look_up_late(slot: &AtomicUsize) -> usize {
    /// What such a glibc does with a lock while there is no libpthread.
    extern "C" fn succeed() -> usize {
        0
    }
    hmtt_start_shim();
    if slot.load(Ordering::Relaxed) == 0 {
        let address = libraries::while_unchanged(|| {
            let (_, name) = SYMBOLS.iter().find(|(known, _)| ptr::eq(*known, slot))?;
            libraries::after_shim().find_map(|library| library.symbols().address(name))
        });
        let Some(address) = address else { return succeed as *const () as usize };
        slot.store(address, Ordering::Relaxed);
    }
    slot.load(Ordering::Relaxed)
}
