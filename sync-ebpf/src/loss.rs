//! Counts what the daemon should have been told, and notes what it was about.

use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, HashMap};
use hmtt_hook_abi::{LossCounts, LostObject, concern, concern_of};

use crate::kernel;
use crate::shared::{self, outbox};

#[map]
static LOSSES: Array<LossCounts> = Array::with_max_entries(1, 0);

#[map]
static LOST_OBJECTS: HashMap<LostObject, u8> = HashMap::with_max_entries(1, 0);

/// Counts a record that found the ring full.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn hmtt_lose(kind: u16, space: u32) -> u64 {
    count(concern_of(kind, space));
    0
}

#[inline(always)]
pub fn count(concern: usize) {
    note(concern);
    shared::increment(outbox!(lost));
}

/// Counts a heap record that found the ring full.
#[inline(always)]
pub fn count_object(object: &LostObject) {
    let list =
        || LOST_OBJECTS.get_ptr(object).is_some() || LOST_OBJECTS.insert(object, 0, 0).is_ok();
    note(if list() { concern::NOTHING } else { concern::OBJECTS });
    // The daemon may have just taken it out, for earlier losses that it is done with.
    list();
    shared::increment(outbox!(lost));
}

#[inline(always)]
fn note(concern: usize) {
    let Some(counts) = LOSSES.get_ptr_mut(0) else { return };
    // The verifier must see the bound.
    let concern = kernel::opaque(concern as u64) as usize;
    if concern < concern::COUNT {
        shared::increment(counts.cast::<u64>().wrapping_add(concern));
    }
}
