//! What the records that the hooks could not send were about.

#[cfg(feature = "daemon")]
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::activity;
use crate::kernel_memory::KERNEL_SPACE;
use crate::record::kind;

/// A count of lost records for each [`concern`]. A hook adds to one of these before it adds to
/// [`crate::Outbox::lost`], so they always explain at least the losses that a header counts.
pub type LossCounts = [u64; concern::COUNT];

/// What a lost record leaves in doubt.
pub mod concern {
    /// All address spaces, what the CPUs run, and all heap objects.
    pub const ANYTHING: usize = 0;
    /// Only what the record itself said, or what a [`super::LostObject`] says.
    pub const NOTHING: usize = 1;
    /// What the CPUs run.
    pub const SWITCHES: usize = 2;
    /// Which threads there are.
    pub const THREADS: usize = 3;
    /// The heap objects of any process.
    pub const OBJECTS: usize = 4;
    /// What the kernel uses its own frames for.
    pub const KERNEL: usize = 5;
    const FIRST_SPACE: usize = 6;
    /// Ids that differ by a multiple of this share a count, so there is no table to fill up.
    const SPACES: usize = 512;
    pub const COUNT: usize = FIRST_SPACE + SPACES;

    /// The page tables and mappings of the space with this id.
    #[inline]
    pub const fn space(id: u32) -> usize {
        FIRST_SPACE + id as usize % SPACES
    }
}

/// Any kind that is not named here may have changed anything. So may a start, since the daemon has
/// then not heard of the space, and a device's buffer, which may lie in any.
#[inline]
pub const fn concern_of(record: u16, space: u32) -> usize {
    match record {
        kind::CLOCK | kind::NAME | kind::THREAD_MEMORY => concern::NOTHING,
        kind::CACHED | kind::TAKEN | kind::RELEASED | kind::STACK | kind::HUGE_PAGE => {
            concern::KERNEL
        }
        kind::PATH_PART if space == KERNEL_SPACE => concern::KERNEL,
        activity::kind::FUTEX | activity::kind::DRIVER => concern::NOTHING,
        activity::kind::HEAP => concern::OBJECTS,
        kind::SWITCH => concern::SWITCHES,
        kind::THREAD_START | kind::THREAD_END => concern::THREADS,
        kind::OBSERVATION
        | kind::FAULT
        | kind::SUSPECT
        | kind::BORN
        | kind::END
        | kind::PATH_PART
        | kind::FILE
            if space != 0 =>
        {
            concern::space(space)
        }
        _ => concern::ANYTHING,
    }
}

/// What has gone wrong in a hook, a bit each. The hooks log each once.
pub mod failure {
    pub const SPACES_FULL: u64 = 1;
    pub const DEEP_PATH: u64 = 1 << 1;
    pub const UNREADABLE_WINDOW: u64 = 1 << 2;
    pub const UNREADABLE_TABLE: u64 = 1 << 3;
    pub const WAITS_FULL: u64 = 1 << 4;
    pub const HEAP_THREADS_FULL: u64 = 1 << 5;
}

/// Addresses around the object of a lost heap record. A key in a set, which the daemon empties.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(feature = "daemon", derive(FromBytes, IntoBytes, Immutable, KnownLayout))]
#[repr(C)]
pub struct LostObject {
    pub space: u64,
    pub start: u64,
    pub end: u64,
}

impl LostObject {
    pub const MOST: u32 = 4096;
    /// Neighbours share a key, so that a flood of small objects does not fill the set.
    const GRAIN: u64 = 64 << 10;

    #[inline]
    pub const fn around(space: u32, address: u64, size: u64) -> Self {
        let end = (address.saturating_add(size) | (Self::GRAIN - 1)).saturating_add(1);
        Self { space: space as u64, start: address & !(Self::GRAIN - 1), end }
    }
}
