//! C11's mutexes and condition variables. glibc builds them from pthread's, but calls no hook.

use core::cell::Cell;
use core::ffi::c_int;

use hmtt_runtime::{Caller, detail};

use crate::locks::{Lock, if_valid};
use crate::next::{self, Condition, Deadline, Mutex};

// From `threads.h`.
const SUCCESS: c_int = 0;
const BUSY: c_int = 1;
const TIMED_OUT: c_int = 4;

/// Keeps the last call's result for the program, while [`Lock`] deals in error numbers.
#[derive(Default)]
struct Outcome(Cell<c_int>);

impl Outcome {
    fn note(&self, result: c_int) -> c_int {
        self.0.set(result);
        match result {
            SUCCESS => 0,
            BUSY => libc::EBUSY,
            TIMED_OUT => libc::ETIMEDOUT,
            _ => libc::EPERM,
        }
    }

    #[inline(always)]
    fn of(calls: impl FnOnce(&Self) -> c_int) -> c_int {
        let outcome = Self::default();
        calls(&outcome);
        outcome.0.get()
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn mtx_unlock(mutex: Mutex) -> c_int {
    // SAFETY: the caller keeps the contract of `mtx_unlock`.
    unsafe {
        Lock::new(mutex, detail::MUTEX).releasing();
        next::mtx_unlock(mutex)
    }
}

hooks! {
    fn mtx_lock(caller; mutex: Mutex) -> c_int {
        Outcome::of(|outcome| {
            let attempt = || outcome.note(next::mtx_trylock(mutex));
            let block = || outcome.note(next::mtx_lock(mutex));
            Lock::new(mutex, detail::MUTEX).acquire(attempt, block, caller)
        })
    }

    fn mtx_trylock(caller; mutex: Mutex) -> c_int {
        Outcome::of(|outcome| {
            Lock::new(mutex, detail::MUTEX).tried(outcome.note(next::mtx_trylock(mutex)), caller)
        })
    }

    fn mtx_timedlock(caller; mutex: Mutex, deadline: Deadline) -> c_int {
        Outcome::of(|outcome| {
            let attempt = || outcome.note(next::mtx_trylock(mutex));
            let attempt = || if_valid(libc::CLOCK_REALTIME, deadline, attempt);
            let block = || outcome.note(next::mtx_timedlock(mutex, deadline));
            Lock::new(mutex, detail::MUTEX).acquire(attempt, block, caller)
        })
    }

    fn cnd_wait(caller; condition: Condition, mutex: Mutex) -> c_int {
        Outcome::of(|outcome| {
            let wait = || outcome.note(next::cnd_wait(condition, mutex));
            Lock::new(mutex, detail::MUTEX).wait(condition, wait, caller)
        })
    }

    fn cnd_timedwait(caller; condition: Condition, mutex: Mutex, deadline: Deadline) -> c_int {
        Outcome::of(|outcome| {
            let wait = || outcome.note(next::cnd_timedwait(condition, mutex, deadline));
            Lock::new(mutex, detail::MUTEX).wait(condition, wait, caller)
        })
    }
}
