//! The guest's physical memory.

use hmtt_protocol::{MarkerWindow, PhysAddr};

/// RAM past this much lies above the PCI hole, from 4 GiB on.
pub const LOW_MEMORY: u64 = 2 << 30;
pub const HIGH_MEMORY_START: PhysAddr = PhysAddr(4 << 30);

/// The guest's marker window, which the card treats as uncached.
pub const WINDOW: MarkerWindow =
    MarkerWindow { base: PhysAddr(128 << 20), size: 32 << 20, channel_mask: 0 };
/// Reserved too. Before `Arm`, the guest writes its facts there.
pub const FACTS: PhysAddr = PhysAddr(WINDOW.base.0 + WINDOW.size);
/// The threads' half of the window.
pub const THREAD_WINDOW: PhysAddr = PhysAddr(WINDOW.base.0 + WINDOW.size / 2);
