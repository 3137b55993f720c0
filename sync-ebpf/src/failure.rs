//! Tells the user what has gone wrong in a hook.
//!
//! Many failures happen where the verifier allows no further call, or happen at every fault. So a
//! hook only sets a bit, and the daemon's next request logs it.

use core::intrinsics::{AtomicOrdering, atomic_or};

use aya_ebpf::programs::RawTracePointContext;
use aya_log_ebpf::warn;
use hmtt_hook_abi::failure::*;

use crate::shared::{self, outbox};

#[inline(always)]
pub fn note(failure: u64) {
    // SAFETY: the field belongs to a static.
    unsafe { atomic_or::<u64, u64, { AtomicOrdering::Relaxed }>(outbox!(failed), failure) };
}

#[inline(always)]
pub fn log_new(context: &RawTracePointContext) {
    // The command shows only its own targets.
    macro_rules! complain {
        ($text:literal) => {
            warn!(context, target: "hmtt", $text)
        };
    }
    let new = shared::load(outbox!(failed)) & !shared::load(outbox!(logged));
    // One at a time, which spares the verifier their combinations.
    let first = new & new.wrapping_neg();
    match first {
        SPACES_FULL => complain!("the hooks cannot follow so many processes at once"),
        DEEP_PATH => complain!("the hooks cannot name a file or cgroup that lies so deep"),
        UNREADABLE_WINDOW => complain!("the hooks cannot read the marker window"),
        UNREADABLE_TABLE => complain!("the hooks cannot read a page table"),
        WAITS_FULL => complain!("the hooks cannot time so many futex waits at once"),
        HEAP_THREADS_FULL => complain!("the heap probes cannot follow so many threads"),
        _ => return,
    }
    // SAFETY: the field belongs to a static, and only the daemon's thread makes requests.
    unsafe { outbox!(logged).write_volatile(shared::load(outbox!(logged)) | first) };
}
