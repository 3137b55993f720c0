//! The bodies of records about the kernel's own memory.

#[cfg(feature = "daemon")]
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// Stands for a space in the records that spell the path of a file in the page cache.
pub const KERNEL_SPACE: u32 = u32::MAX;

#[derive(Clone, Copy, Debug, Default)]
#[cfg_attr(feature = "daemon", derive(FromBytes, IntoBytes, Immutable, KnownLayout))]
#[repr(C)]
pub struct Frames {
    pub paddr: u64,
    pub count: u64,
}

#[derive(Clone, Copy, Debug, Default)]
#[cfg_attr(feature = "daemon", derive(FromBytes, IntoBytes, Immutable, KnownLayout))]
#[repr(C)]
pub struct CachedFrames {
    pub frames: Frames,
    /// The key of earlier [`crate::PathPart`]s, which end at the root of its file system. 0 if it has no name.
    pub file: u64,
    /// That of the file system, or without a name the block device that is cached, if it is one.
    pub device: u64,
}

/// What is not known is 0.
#[derive(Clone, Copy, Debug, Default)]
#[cfg_attr(feature = "daemon", derive(FromBytes, IntoBytes, Immutable, KnownLayout))]
#[repr(C)]
pub struct TakenFrames {
    pub frames: Frames,
    /// The slab cache that the thread last began to grow. It counts only if the callers say so, or there are none.
    pub cache: [u8; 32],
    /// Return addresses, the innermost first.
    pub callers: [u64; 8],
}
