//! Mutexes, read-write locks, spin locks and condition variables.
//!
//! A lock is tried first, which tells a wait from a mere call. A process with one thread waits for
//! nobody, so its private locks are recorded only if markers are asked for.

use core::ffi::c_int;
use core::sync::atomic::{AtomicI32, AtomicU8, AtomicU64, Ordering};

use hmtt_runtime::{Caller, detail, is_off, record, weak};
use libc::{clockid_t, pthread_mutex_t, pthread_rwlock_t, pthread_spinlock_t, timespec};

use crate::next::{self, Condition, Deadline, Mutex};

/// Which `int` of glibc's structures holds what; `bits/struct_mutex.h` fixes them as ABI.
const MUTEX_OWNER: usize = 2;
const MUTEX_KIND: usize = 4;
const MUTEX_KIND_SHARED: i32 = 128;
const RWLOCK_SHARED: usize = 7;
const TID_BITS: u32 = 22;

/// The last thread to take each lock that has no owner field, with part of the lock's address.
static TAKERS: [AtomicU64; 512] = [const { AtomicU64::new(0) }; _];

#[inline(always)]
fn has_threads() -> bool {
    let flag = weak!("__libc_single_threaded") as *const AtomicU8;
    // SAFETY: it is a byte, in any glibc in which the shim records.
    unsafe { flag.as_ref() }.is_none_or(|flag| flag.load(Ordering::Relaxed) == 0)
}

#[derive(Clone, Copy)]
pub struct Lock {
    address: *mut AtomicI32,
    kind: u8,
}

impl Lock {
    /// # Safety
    /// `address` must be a lock of this kind for as long as the result is used.
    pub unsafe fn new<T>(address: *mut T, kind: u8) -> Self {
        Self { address: address.cast(), kind }
    }

    fn field(self, index: usize) -> i32 {
        // SAFETY: only fields of the lock's own kind are asked for.
        unsafe { &*self.address.add(index) }.load(Ordering::Relaxed)
    }

    #[inline(always)]
    fn is_recorded(self) -> bool {
        let is_shared = || match self.kind {
            detail::MUTEX => self.field(MUTEX_KIND) & MUTEX_KIND_SHARED != 0,
            detail::SPIN => true,
            _ => self.field(RWLOCK_SHARED) != 0,
        };
        !is_off()
            && (has_threads()
                || is_shared()
                || record(|thread| thread.wants_exact_locks()) == Some(true))
    }

    fn taker(self) -> (&'static AtomicU64, u64) {
        let address = self.address as u64;
        let place = address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
        (&TAKERS[place as usize % TAKERS.len()], address >> 2 << TID_BITS)
    }

    /// 0 if it is not known.
    fn holder(self) -> u32 {
        let tid = if self.kind == detail::MUTEX {
            self.field(MUTEX_OWNER) as u64
        } else {
            let (taker, name) = self.taker();
            taker.load(Ordering::Relaxed) ^ name
        };
        if tid < 1 << TID_BITS { tid as u32 } else { 0 }
    }

    #[inline(never)]
    fn taken(self, wait: Option<(u64, u32)>, caller: Caller) {
        record(|thread| {
            let wait = wait
                .map(|(start, holder)| (start, if holder == thread.tid() { 0 } else { holder }));
            if !matches!(self.kind, detail::MUTEX | detail::CONDITION) {
                let (taker, name) = self.taker();
                taker.store(name | u64::from(thread.tid()), Ordering::Relaxed);
            }
            thread.lock(self.kind, self.address.addr(), wait, caller);
        });
    }

    #[inline(always)]
    pub fn tried(self, error: c_int, caller: Caller) -> c_int {
        if has_lock(error) && self.is_recorded() {
            self.taken(None, caller);
        }
        error
    }

    #[inline(always)]
    pub fn acquire(
        self,
        attempt: impl FnOnce() -> c_int,
        block: impl FnOnce() -> c_int,
        caller: Caller,
    ) -> c_int {
        if !self.is_recorded() {
            return block();
        }
        let (mut error, mut wait) = (attempt(), None);
        if !has_lock(error) && error != libc::ENOTRECOVERABLE {
            wait = record(|thread| (thread.now(), self.holder()));
            error = block();
        }
        if has_lock(error) {
            self.taken(wait, caller);
        }
        error
    }

    #[inline(always)]
    pub fn releasing(self) {
        if self.is_recorded() {
            record(|thread| thread.unlock(self.address.addr()));
        }
    }

    /// Waits on `condition`, which gives this mutex up for the time.
    #[inline(always)]
    pub fn wait(self, condition: Condition, wait: impl FnOnce() -> c_int, caller: Caller) -> c_int {
        if !self.is_recorded() {
            return wait();
        }
        self.releasing();
        let start = record(|thread| (thread.now(), 0));
        let error = wait();
        if has_lock(error) || error == libc::ETIMEDOUT {
            Self { address: condition.cast(), kind: detail::CONDITION }.taken(start, caller);
        }
        if !matches!(error, libc::EPERM | libc::ENOTRECOVERABLE) {
            self.taken(None, caller);
        }
        error
    }
}

fn has_lock(error: c_int) -> bool {
    error == 0 || error == libc::EOWNERDEAD
}

/// A timed call may reject its deadline even though the lock is free, so it is left to do that.
pub unsafe fn if_valid(
    clock: clockid_t,
    deadline: *const timespec,
    attempt: impl FnOnce() -> c_int,
) -> c_int {
    // SAFETY: the deadline is null or the program's.
    let is_time =
        unsafe { deadline.as_ref() }.is_some_and(|it| (0..1_000_000_000).contains(&it.tv_nsec));
    if is_time && matches!(clock, libc::CLOCK_REALTIME | libc::CLOCK_MONOTONIC) {
        attempt()
    } else {
        libc::EINVAL
    }
}

macro_rules! family {
    ($type:ty, $kind:path, $lock:ident, $try:ident $(, $timed:ident, $clocked:ident)?) => {
        hooks! {
            fn $lock(caller; lock: *mut $type) -> c_int {
                Lock::new(lock, $kind).acquire(|| next::$try(lock), || next::$lock(lock), caller)
            }

            fn $try(caller; lock: *mut $type) -> c_int {
                Lock::new(lock, $kind).tried(next::$try(lock), caller)
            }

            $(
                fn $timed(caller; lock: *mut $type, deadline: *const timespec) -> c_int {
                    let attempt = || if_valid(libc::CLOCK_REALTIME, deadline, || next::$try(lock));
                    Lock::new(lock, $kind).acquire(attempt, || next::$timed(lock, deadline), caller)
                }

                fn $clocked(caller; lock: *mut $type, clock: clockid_t, deadline: *const timespec) -> c_int {
                    let attempt = || if_valid(clock, deadline, || next::$try(lock));
                    Lock::new(lock, $kind).acquire(attempt, || next::$clocked(lock, clock, deadline), caller)
                }
            )?
        }
    };
}

family! {
    pthread_mutex_t, detail::MUTEX,
    pthread_mutex_lock, pthread_mutex_trylock, pthread_mutex_timedlock, pthread_mutex_clocklock
}
family! {
    pthread_rwlock_t, detail::READ,
    pthread_rwlock_rdlock, pthread_rwlock_tryrdlock, pthread_rwlock_timedrdlock, pthread_rwlock_clockrdlock
}
family! {
    pthread_rwlock_t, detail::WRITE,
    pthread_rwlock_wrlock, pthread_rwlock_trywrlock, pthread_rwlock_timedwrlock, pthread_rwlock_clockwrlock
}
family! { pthread_spinlock_t, detail::SPIN, pthread_spin_lock, pthread_spin_trylock }

macro_rules! unlocks {
    ($($unlock:ident($type:ty, $kind:path);)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $unlock(lock: *mut $type) -> c_int {
            // SAFETY: the caller keeps the contract of the C function.
            unsafe {
                Lock::new(lock, $kind).releasing();
                next::$unlock(lock)
            }
        }
    )*};
}

unlocks! {
    pthread_mutex_unlock(pthread_mutex_t, detail::MUTEX);
    pthread_rwlock_unlock(pthread_rwlock_t, detail::WRITE);
    pthread_spin_unlock(pthread_spinlock_t, detail::SPIN);
}

/// The two generations of condition variables have different layouts.
macro_rules! waits {
    ($wait:ident as $wait_symbol:literal, $timed:ident as $timed_symbol:literal) => {
        hooks! {
            fn $wait as $wait_symbol(caller; condition: Condition, mutex: Mutex) -> c_int {
                let wait = || next::$wait(condition, mutex);
                Lock::new(mutex, detail::MUTEX).wait(condition, wait, caller)
            }

            fn $timed as $timed_symbol(caller; condition: Condition, mutex: Mutex, deadline: Deadline) -> c_int {
                let wait = || next::$timed(condition, mutex, deadline);
                Lock::new(mutex, detail::MUTEX).wait(condition, wait, caller)
            }
        }
    };
}

waits! {
    pthread_cond_wait_old as "pthread_cond_wait@GLIBC_2.2.5",
    pthread_cond_timedwait_old as "pthread_cond_timedwait@GLIBC_2.2.5"
}
waits! {
    pthread_cond_wait_new as "pthread_cond_wait@@GLIBC_2.3.2",
    pthread_cond_timedwait_new as "pthread_cond_timedwait@@GLIBC_2.3.2"
}

hooks! {
    fn pthread_cond_clockwait(
        caller; condition: Condition, mutex: Mutex, clock: clockid_t, deadline: Deadline
    ) -> c_int {
        let wait = || next::pthread_cond_clockwait(condition, mutex, clock, deadline);
        Lock::new(mutex, detail::MUTEX).wait(condition, wait, caller)
    }
}
