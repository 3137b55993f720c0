//! Addresses and times. Each has a type of its own, because mixing two up compiles otherwise.

use core::fmt;

pub const LINE_SHIFT: u32 = 6;
pub const LINE_SIZE: u64 = 1 << LINE_SHIFT;
pub const PAGE_SHIFT: u32 = 12;
pub const PAGE_SIZE: u64 = 1 << PAGE_SHIFT;

macro_rules! unit {
    ($(#[$doc:meta])* $name:ident($number:ty), $format:literal) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[cfg_attr(feature = "events", derive(serde::Serialize, serde::Deserialize))]
        #[cfg_attr(feature = "events", derive(zerocopy::FromBytes, zerocopy::IntoBytes))]
        #[cfg_attr(feature = "events", derive(zerocopy::Immutable, zerocopy::KnownLayout))]
        #[repr(transparent)]
        pub struct $name(pub $number);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, $format, self.0)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{}({self})", stringify!($name))
            }
        }
    };
}

unit!(
    /// An address as the CPU's page tables hold it.
    PhysAddr(u64), "{:#x}"
);
unit!(
    /// An address inside one process.
    VirtAddr(u64), "{:#x}"
);
unit!(
    /// An address as a card in a DIMM slot sees it: physical, less the PCI hole.
    DimmAddr(u64), "{:#x}"
);
unit!(
    /// The number of a 4 KiB page of physical memory.
    Frame(u64), "{:#x}"
);
unit!(
    /// Bus time: ticks of the card's clock since the trace began.
    Cycles(u64), "{}"
);
unit!(
    /// Kernel time: `CLOCK_MONOTONIC` of the machine under test.
    Nanos(u64), "{}"
);
unit!(
    /// One address space, from its birth to `exec` or exit. Never reused within a capture, so it
    /// tells processes apart where a process id does not.
    SpaceId(u32), "{}"
);

impl PhysAddr {
    #[inline]
    pub const fn frame(self) -> Frame {
        Frame(self.0 >> PAGE_SHIFT)
    }

    #[inline]
    pub const fn page_offset(self) -> u64 {
        self.0 & (PAGE_SIZE - 1)
    }
}

impl Frame {
    #[inline]
    pub const fn start(self) -> PhysAddr {
        PhysAddr(self.0 << PAGE_SHIFT)
    }
}
