//! What the futex, DMA, heap and driver hooks hand to the daemon. Never stored.

/// The kinds of these records, which follow those of [`crate::hook::kind`].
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
}

/// A `futex` call that waited, or woke somebody.
#[derive(Clone, Copy, Debug, Default)]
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
#[repr(C)]
pub struct DmaRecord {
    /// Where the device finds the piece. Behind an IOMMU it means nothing for a piece of a list.
    pub bus_address: u64,
    /// Where the CPU finds it, or [`Self::UNKNOWN`] if the call names only the bus address.
    pub paddr: u64,
    pub size: u64,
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
}

#[derive(Clone, Copy, Debug, Default)]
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
}

/// How a probed function takes its arguments. The probe carries it as its cookie.
pub mod heap_call {
    pub const MALLOC: u64 = 1;
    pub const CALLOC: u64 = 2;
    pub const REALLOC: u64 = 3;
    pub const MEMALIGN: u64 = 4;
    pub const POSIX_MEMALIGN: u64 = 5;
    pub const PVALLOC: u64 = 6;
    pub const FREE: u64 = 7;
    /// Only lends its call site to the `malloc` inside it. It throws, so it has no return probe.
    pub const NEW: u64 = 8;
}
