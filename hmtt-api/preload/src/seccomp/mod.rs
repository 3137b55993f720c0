//! Keeps our own system calls within what the program's seccomp filters allow.
//!
//! The shim copies each filter that the program installs, and runs it on each of our calls before
//! the kernel can. A call that it would not allow fails here instead.

mod filter;
mod inherited;
mod needs;

use core::cell::UnsafeCell;
use core::ffi::{c_int, c_long};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicUsize};
use core::{mem, slice};

use hmtt_runtime::system::{self, Arguments, call_unchecked};
use hmtt_runtime::{give_up, is_off, record, reserve_rings};
use libc::{sock_filter, sock_fprog};

use filter::Verdict;

/// The kernel's limits are lower, but for each thread.
const MAX_FILTERS: usize = 256;
const MAX_INSTRUCTIONS: usize = 1 << 15;
/// For the threads that start once no ring can be asked for.
const SPARE_RINGS: usize = 16;
/// How often to make way for threads that are between their check and their call.
const MAX_NAPS: usize = 200;
const NAP_US: u32 = 500;

/// The filters of all threads, one after the other.
struct Copies {
    count: AtomicUsize,
    used: AtomicUsize,
    /// Where each starts, and its length in the upper half. 0 while it is being copied.
    places: [AtomicUsize; MAX_FILTERS],
    instructions: UnsafeCell<[sock_filter; MAX_INSTRUCTIONS]>,
}

// SAFETY: each part of the instructions is written by the one thread that has claimed it, and read
// only once its place has been stored.
unsafe impl Sync for Copies {}

// SAFETY: zeros are valid for all of it.
static COPIES: Copies = unsafe { mem::zeroed() };
static REFUSES_ALL: AtomicBool = AtomicBool::new(false);
static HAS_REFUSED: AtomicBool = AtomicBool::new(false);
static STARTED_UNFILTERED: AtomicBool = AtomicBool::new(false);
static CALLS_UNDER_WAY: AtomicUsize = AtomicUsize::new(0);

impl Copies {
    /// A filter that finds no room keeps its empty place, and so allows nothing.
    fn add(&self, filter: &[sock_filter]) {
        let (index, start) =
            (self.count.fetch_add(1, SeqCst), self.used.fetch_add(filter.len(), Relaxed));
        if index < MAX_FILTERS && start + filter.len() <= MAX_INSTRUCTIONS {
            // SAFETY: the part is within the array, and this thread's.
            unsafe { self.at(start).copy_from_nonoverlapping(filter.as_ptr(), filter.len()) };
            self.places[index].store(filter.len() << 32 | start, Release);
        }
    }

    fn at(&self, start: usize) -> *mut sock_filter {
        self.instructions.get().cast::<sock_filter>().wrapping_add(start)
    }

    #[inline(never)]
    fn allow(&self, number: c_long, arguments: &Arguments) -> bool {
        (0..self.count.load(SeqCst)).all(|index| {
            let place = self.places.get(index).map_or(0, |place| place.load(Acquire));
            // SAFETY: a place is empty, or that of a whole copy.
            let copy =
                unsafe { slice::from_raw_parts(self.at(place as u32 as usize), place >> 32) };
            filter::judge(copy, number, arguments) == Verdict::Allowed
        })
    }
}

/// Exported as `hmtt_shim_call`, through which the runtime makes all of its calls.
#[unsafe(no_mangle)]
unsafe extern "C" fn hmtt_checked_call(number: c_long, arguments: &Arguments) -> isize {
    CALLS_UNDER_WAY.fetch_add(1, SeqCst);
    let is_allowed = !REFUSES_ALL.load(SeqCst)
        && COPIES.allow(number, arguments)
        && !(number == libc::SYS_socket && has_unseen_filter());
    let result = if is_allowed {
        // SAFETY: the caller vouches for the arguments.
        unsafe { call_unchecked(number, arguments) }
    } else {
        HAS_REFUSED.store(true, Relaxed);
        -libc::EPERM as isize
    };
    CALLS_UNDER_WAY.fetch_sub(1, SeqCst);
    result
}

pub fn has_refused() -> bool {
    HAS_REFUSED.load(Relaxed)
}

fn is_filtered() -> bool {
    static QUESTION: Arguments = [libc::PR_GET_SECCOMP as usize, 0, 0, 0, 0, 0];
    // SAFETY: the call takes no pointer.
    unsafe { call_unchecked(libc::SYS_prctl, &QUESTION) > 0 }
}

/// One that was installed without the C library. Sockets are what such a filter forbids first.
fn has_unseen_filter() -> bool {
    STARTED_UNFILTERED.load(Relaxed) && COPIES.count.load(Relaxed) == 0 && is_filtered()
}

pub fn accepts_inherited_filters() -> bool {
    let count = inherited::count().unwrap_or_else(|| is_filtered().into());
    STARTED_UNFILTERED.store(count == 0, Relaxed);
    let accepts = inherited::harmless_count().is_none_or(|harmless| count <= harmless);
    REFUSES_ALL.store(!accepts, SeqCst);
    accepts
}

glances! {
    fn prctl(&[option, mode, filter, ..]) {
        before_prctl(option, mode, filter)
    }

    fn syscall(&[number, first, second, third, ..]) {
        match (number as c_long, first as u32) {
            (libc::SYS_prctl, _) => before_prctl(first, second, third),
            (libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER) => before_filter(third),
            // libseccomp gives a flag that is refused, to see whether the kernel has the call.
            (libc::SYS_seccomp, libc::SECCOMP_SET_MODE_STRICT) if second as u32 == 0 => stop(),
            _ => {}
        }
    }
}

fn before_prctl(option: usize, mode: usize, filter: usize) {
    match (option as c_int, mode as u32) {
        (libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER) => before_filter(filter),
        (libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_STRICT) => stop(),
        // Like the strict mode, this makes it fatal to read the time-stamp counter.
        (libc::PR_SET_TSC, mode) if mode == libc::PR_TSC_SIGSEGV as u32 => stop(),
        _ => {}
    }
}

#[cold]
fn stop() {
    HAS_REFUSED.store(true, Relaxed);
    if !is_off() {
        give_up();
    }
    inherited::note_new_filter(false);
    REFUSES_ALL.store(true, SeqCst);
    wait_for_calls_under_way();
}

/// Whether the kernel will take it is not known yet, so it counts from now on in any case.
#[cold]
fn before_filter(program: usize) {
    let Some(filter) = read_filter(program) else { return };
    let worst = |calls| needs::worst(filter, calls);
    let (asks_for_the_time, has_counters) =
        record(|thread| (thread.asks_for_the_time(), thread.has_counters())).unwrap_or_default();
    if asks_for_the_time && worst(needs::FOR_THE_TIME) != Verdict::Allowed {
        return stop();
    }
    if worst(needs::FOR_RINGS) != Verdict::Allowed {
        reserve_rings(SPARE_RINGS);
    }
    let calls = [needs::FOR_RINGS, needs::FOR_THE_REST, needs::FOR_COUNTERS];
    let mut calls = calls.into_iter().take(2 + usize::from(has_counters));
    inherited::note_new_filter(calls.all(|calls| worst(calls) != Verdict::Harmful));
    COPIES.add(filter);
    wait_for_calls_under_way();
}

/// `None` for what the kernel will refuse: programs try that to see what it supports.
fn read_filter(program: usize) -> Option<&'static [sock_filter]> {
    // Where we may not ask the kernel, the program is taken at its word.
    let is_readable = |address| address != 0 && (system::is_readable(address) || has_refused());
    is_readable(program).then_some(())?;
    // SAFETY: the program is about to give the kernel the same, and waits for this meanwhile.
    unsafe {
        let sock_fprog { len, filter } = (program as *const sock_fprog).read_unaligned();
        let is_valid = (1..=libc::BPF_MAXINSNS as u16).contains(&len) && is_readable(filter.addr());
        is_valid.then(|| slice::from_raw_parts(filter, len.into()))
    }
}

/// The new filter may be for all threads, of which one may have just checked its call.
fn wait_for_calls_under_way() {
    for _ in (0..MAX_NAPS).take_while(|_| CALLS_UNDER_WAY.load(SeqCst) != 0) {
        system::nap(NAP_US);
    }
}
