//! What the futex, DMA, heap and driver hooks hand to the daemon. Never stored.

#[cfg(feature = "daemon")]
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// The kinds of these records, which follow those of [`crate::kind`].
pub mod kind {
    pub const FIRST: u16 = 32;
    /// [`super::FutexRecord`]
    pub const FUTEX: u16 = FIRST;
    /// [`super::DmaRecord`]
    pub const DMA: u16 = FIRST + 1;
    /// [`super::HeapRecord`]
    pub const HEAP: u16 = FIRST + 2;
    /// The `u64` that a driver has passed to `hmtt_mark`.
    pub const DRIVER: u16 = FIRST + 3;
    /// [`super::RequestRecord`]
    pub const REQUEST: u16 = FIRST + 4;
}

/// A `futex` call that waited, or woke somebody.
#[derive(Clone, Copy, Debug, Default)]
#[cfg_attr(feature = "daemon", derive(FromBytes, IntoBytes, Immutable, KnownLayout))]
#[repr(C)]
pub struct FutexRecord {
    pub address: u64,
    pub wait_ns: u64,
    /// The thread that ended the wait, or 0.
    pub waker: u32,
    /// How many threads a wake reached. 0 for a wait.
    pub woken: u32,
}

/// One physically contiguous piece of a buffer.
#[derive(Clone, Copy, Debug, Default)]
#[cfg_attr(feature = "daemon", derive(FromBytes, IntoBytes, Immutable, KnownLayout))]
#[repr(C)]
pub struct DmaRecord {
    /// Where the device finds the piece. Behind an IOMMU it means nothing for a piece of a list.
    pub bus_address: u64,
    /// Where the CPU finds it, or [`Self::UNKNOWN`] if the call names only the bus address.
    pub paddr: u64,
    pub size: u64,
    /// The kernel's address of the task that made the call.
    pub task: u64,
    /// One of [`dma_step`].
    pub step: u16,
    /// The kernel's `enum dma_data_direction`.
    pub direction: u16,
    /// Not 0 for a piece of a scatter-gather list.
    pub listed: u32,
    /// The device's name on its bus, ended by a zero.
    pub device: [u8; 32],
}

impl DmaRecord {
    pub const UNKNOWN: u64 = u64::MAX;
}

pub mod dma_step {
    pub const MAP: u16 = 0;
    pub const UNMAP: u16 = 1;
    pub const SYNC_FOR_CPU: u16 = 2;
    pub const SYNC_FOR_DEVICE: u16 = 3;
    pub const ALLOC: u16 = 4;
    pub const FREE: u16 = 5;
    /// Unmaps all pieces in a range of bus addresses.
    pub const UNLINK: u16 = 6;
}

/// A request of the block layer has gone to its device, or has come back.
#[derive(Clone, Copy, Debug, Default)]
#[cfg_attr(feature = "daemon", derive(FromBytes, IntoBytes, Immutable, KnownLayout))]
#[repr(C)]
pub struct RequestRecord {
    /// The kernel's address of the request.
    pub request: u64,
    /// The [`DmaRecord::task`] that has issued it, or 0 once it is back.
    pub issuer: u64,
}

#[derive(Clone, Copy, Debug, Default)]
#[cfg_attr(feature = "daemon", derive(FromBytes, IntoBytes, Immutable, KnownLayout))]
#[repr(C)]
pub struct HeapRecord {
    /// One of [`heap_step`].
    pub step: u64,
    pub address: u64,
    pub size: u64,
    /// The address that the call returns to.
    pub site: u64,
}

pub mod heap_step {
    pub const ALLOCATED: u64 = 0;
    pub const FREEING: u64 = 1;
    /// `realloc` has been entered with this object, and may let go of it at any moment.
    pub const RESIZING: u64 = 2;
    /// The thread's `realloc` has returned its new object, or 0.
    pub const RESIZED: u64 = 3;
    /// The thread is ending, and its process has others.
    pub const LEAVING: u64 = 4;
}

/// What a probed function does, and how it takes its arguments. The probe carries it as its cookie.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct HeapCall {
    /// One of [`heap_role`].
    pub role: u8,
    /// Which argument, from 1 on, is the object that ends. 0 for none.
    pub object: u8,
    /// Which argument is the size, and which one, if any, multiplies it.
    pub size: u8,
    pub count: u8,
}

impl HeapCall {
    #[inline]
    pub const fn to_cookie(self) -> u64 {
        u32::from_le_bytes([self.role, self.object, self.size, self.count]) as u64
    }

    #[inline]
    pub const fn from_cookie(cookie: u64) -> Self {
        let [role, object, size, count] = (cookie as u32).to_le_bytes();
        Self { role, object, size, count }
    }
}

pub mod heap_role {
    /// Returns a new object, or 0. It may replace an old one.
    pub const ALLOCATE: u8 = 0;
    /// The same, with the size rounded up to whole pages.
    pub const ALLOCATE_PAGES: u8 = 1;
    /// Stores a new object where its first argument points, and returns 0.
    pub const STORE: u8 = 2;
    /// Resizes an object in its place, and returns the size that it has now.
    pub const STRETCH: u8 = 3;
    pub const FREE: u8 = 4;
    /// Only lends its call site to the allocating call inside it.
    pub const WRAP: u8 = 5;
    /// Allocates or throws. No exception can pass a return probe, so its [`EXIT`]s are probed.
    pub const NEW: u8 = 6;
    /// A `ret` instruction that a [`NEW`] can reach.
    pub const EXIT: u8 = 7;
    /// Returns a new object that a C string fills, or 0.
    pub const DUPLICATE: u8 = 8;
}
