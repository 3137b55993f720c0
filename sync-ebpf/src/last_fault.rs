//! What each CPU has learned at its last fault in anonymous memory, which most often holds for its
//! next one too.

use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, PerCpuArray};

use crate::shared;

const VERSION_SLOTS: u32 = 1024;

#[repr(C)]
pub struct LastFault {
    /// The part of the area that `directory` translates. Empty if nothing is known.
    pub start: u64,
    pub end: u64,
    /// The kernel's address of the table of level 2.
    pub directory: u64,
    /// The address of the page, if the fault left it mapped and was not a large folio's.
    pub small_page: u64,
    /// The space's [`version`] before the look.
    pub version: u64,
    pub space: u32,
    pub tid: u32,
}

#[map]
static LAST_FAULT: PerCpuArray<LastFault> = PerCpuArray::with_max_entries(1, 0);

/// In the slot that its id falls on, how often a space may have lost areas or tables.
#[map]
static VERSIONS: Array<u64> = Array::with_max_entries(VERSION_SLOTS, 0);

#[inline(always)]
pub fn of_this_cpu() -> Option<&'static mut LastFault> {
    // SAFETY: the slot belongs to this CPU, and the kernel does not nest the hook that fills it.
    LAST_FAULT.get_ptr_mut(0).map(|last| unsafe { &mut *last })
}

/// The CPU runs another thread or program.
#[inline(always)]
pub fn forget() {
    if let Some(last) = of_this_cpu() {
        last.end = 0;
    }
}

#[inline(always)]
pub fn version(space: u32) -> u64 {
    VERSIONS.get_ptr(space % VERSION_SLOTS).map_or(0, shared::load)
}

/// What any CPU has learned of the space may no longer hold.
#[inline(always)]
pub fn outdate(space: u32) {
    if let Some(version) = VERSIONS.get_ptr_mut(space % VERSION_SLOTS) {
        shared::increment(version);
    }
}
