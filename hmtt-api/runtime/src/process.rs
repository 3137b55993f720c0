//! The process's recorders, and who owns each.
//!
//! No destructor runs when a thread ends, since it may allocate later still. Instead, a new thread
//! takes over the recorder of one that it finds to be gone, with all the stacks that it has learnt.

use core::cell::UnsafeCell;
use core::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64, Ordering};
use core::{iter, mem, ptr};

use hmtt_ring_abi::{self as abi, Grant, Header, Request};

use crate::ring::Ring;
use crate::switch::{is_off, turn_off};
use crate::{Recorder, daemon, drops, system};

/// How many owners a new thread checks for life before it asks for a new ring.
const PROBES: usize = 8;
/// After a refusal, this many events are dropped before the daemon is asked again.
const BACKOFF: u32 = 100_000;
const TID_BITS: u32 = 22;
/// The owner of a ring that was asked for ahead of need.
const NOBODY: u64 = 0;

static GENERATIONS: AtomicU32 = AtomicU32::new(0);
static ON_FAILURE: AtomicPtr<()> = AtomicPtr::new(ptr::null_mut());

/// A page of its own, which the kernel zeroes in a child, however that was forked.
#[repr(C, align(4096))]
struct Process {
    generation: AtomicU32,
    /// 0 if not known. A `vfork` child finds its parent's here.
    pid: AtomicU32,
    backoff: AtomicU32,
    slots: AtomicPtr<Slot>,
    next_probe: AtomicPtr<Slot>,
}

static PROCESS: Process = Process {
    generation: AtomicU32::new(0),
    pid: AtomicU32::new(0),
    backoff: AtomicU32::new(0),
    slots: AtomicPtr::new(ptr::null_mut()),
    next_probe: AtomicPtr::new(ptr::null_mut()),
};

/// Lies in a ring's scratch space.
#[repr(C)]
struct Slot {
    next: AtomicPtr<Slot>,
    /// The thread's id, and above it the address of its thread-local state.
    owner: AtomicU64,
    header: *const Header,
    recorder: UnsafeCell<Recorder>,
}

const _: () = assert!(size_of::<Slot>() <= abi::SCRATCH_SIZE);

/// Has `report` called whenever a thread cannot get a ring, which no ring can tell the daemon.
pub fn on_failure(report: fn()) {
    ON_FAILURE.store(report as *mut (), Ordering::Relaxed);
}

fn report_failure() {
    let report = ON_FAILURE.load(Ordering::Relaxed);
    // SAFETY: it is null, or a function of this type.
    unsafe { mem::transmute::<*mut (), Option<fn()>>(report) }.inspect(|report| report());
}

/// Stops recording, and lets the daemon know that the objects so far can no longer be relied on.
pub fn give_up() {
    count_dropped();
    report_failure();
    turn_off();
}

#[inline(always)]
pub fn generation() -> u32 {
    PROCESS.generation.load(Ordering::Relaxed)
}

/// To be called at start-up and after `fork`, so that a `vfork` child is known for what it is.
pub extern "C" fn note_process() {
    daemon::learn_name();
    if start().is_some() {
        PROCESS.pid.store(system::pid(), Ordering::Relaxed);
    }
}

/// Returns the generation, which is new in each process.
#[inline(never)]
pub fn start() -> Option<u32> {
    if generation() == 0 {
        let page = &raw const PROCESS as usize;
        // SAFETY: the page holds nothing else, and zeros are the state in which a process starts.
        if unsafe { system::advise(page, size_of::<Process>(), libc::MADV_WIPEONFORK) }.is_none() {
            give_up();
            return None;
        }
        let fresh = GENERATIONS.fetch_add(1, Ordering::Relaxed) + 1;
        PROCESS.generation.compare_exchange(0, fresh, Ordering::Relaxed, Ordering::Relaxed).ok();
    }
    Some(generation())
}

fn slots(first: &AtomicPtr<Slot>) -> impl Iterator<Item = &'static Slot> {
    // SAFETY: a slot is complete before it is linked, and is never unmapped.
    let follow = |link: &AtomicPtr<Slot>| unsafe { link.load(Ordering::Acquire).as_ref() };
    iter::successors(follow(first), move |slot| follow(&slot.next))
}

pub fn count_dropped() {
    if let Some(slot) = slots(&PROCESS.slots).next() {
        // SAFETY: the header lies in the same mapping as the slot.
        drops::count_unexplained(unsafe { &*slot.header });
    }
}

/// A recorder for the calling thread, whose thread-local state lies at `place`.
pub fn claim(place: usize) -> Option<*mut Recorder> {
    let (pid, tid) = (system::pid(), system::tid());
    if is_vfork_child(pid) {
        return None;
    }
    let owner = (place as u64 >> 5) << TID_BITS | u64::from(tid);
    let slot = take_over(pid, owner).or_else(|| create(owner))?;
    // SAFETY: the slot is this thread's now.
    unsafe { &mut *slot.recorder.get() }.begin_thread(tid);
    Some(slot.recorder.get())
}

fn is_vfork_child(pid: u32) -> bool {
    pid != 0 && ![0, pid].contains(&PROCESS.pid.load(Ordering::Relaxed))
}

/// Gets rings for `count` more threads, while the process may still ask for them.
pub fn reserve_rings(count: usize) {
    if !is_off() && start().is_some() && !is_vfork_child(system::pid()) {
        let is_spare = |slot: &&Slot| slot.owner.load(Ordering::Relaxed) == NOBODY;
        (slots(&PROCESS.slots).filter(is_spare).count()..count).all(|_| create(NOBODY).is_some());
    }
}

#[inline(never)]
fn take_over(pid: u32, owner: u64) -> Option<&'static Slot> {
    let take_if = |slot: &Slot, is_gone: &dyn Fn(u64) -> bool| {
        let replace = |old| (old != owner && is_gone(old)).then_some(owner);
        slot.owner.try_update(Ordering::AcqRel, Ordering::Acquire, replace).is_ok()
    };
    // The C library reuses the stacks of threads that have ended, and their variables with them.
    let had_this_place = |old| old >> TID_BITS == owner >> TID_BITS;
    let probe = |slot: &&Slot| {
        PROCESS.next_probe.store(slot.next.load(Ordering::Acquire), Ordering::Release);
        take_if(slot, &|old| system::has_ended(pid, old as u32 % (1 << TID_BITS)))
    };
    let all = || slots(&PROCESS.slots);
    (all().find(|slot| take_if(slot, &had_this_place)))
        .or_else(|| slots(&PROCESS.next_probe).chain(all()).take(PROBES).find(probe))
        .or_else(|| all().find(|slot| take_if(slot, &|old| old == NOBODY)))
}

#[inline(never)]
fn create(owner: u64) -> Option<&'static Slot> {
    if PROCESS
        .backoff
        .try_update(Ordering::Relaxed, Ordering::Relaxed, |left| left.checked_sub(1))
        .is_ok()
    {
        return None;
    }
    let mut grant = Grant::default();
    let file = daemon::ask(Request::RING, 0, &mut grant);
    let size = abi::file_size(grant.ring_words);
    let Some(memory) = file.and_then(|file| file.map(0, size, libc::PROT_READ | libc::PROT_WRITE))
    else {
        report_failure();
        if slots(&PROCESS.slots).next().is_none() {
            turn_off();
        }
        PROCESS.backoff.store(BACKOFF, Ordering::Relaxed);
        return None;
    };
    // SAFETY: the new mapping has the layout of the protocol and is all zeros, which is a valid
    // slot but for its pointers. Those are set here, before anything uses them.
    let slot = unsafe {
        let slot = memory.add(size - abi::SCRATCH_SIZE).cast::<Slot>();
        (*slot).header = memory.cast();
        Recorder::initialise((*slot).recorder.get(), Ring::new(memory, &grant));
        &*slot
    };
    slot.owner.store(owner, Ordering::Relaxed);
    PROCESS.slots.update(Ordering::AcqRel, Ordering::Acquire, |first| {
        slot.next.store(first, Ordering::Relaxed);
        ptr::from_ref(slot).cast_mut()
    });
    Some(slot)
}
