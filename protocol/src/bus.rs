//! All that a card on the memory bus can see.

use crate::{Cycles, LINE_SIZE, PhysAddr};

/// In a stream of uses, where 0 means unknown: no byte of the line was used.
pub const NOTHING_USED: u8 = u8::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "events", derive(serde::Serialize, serde::Deserialize))]
pub enum Op {
    Read,
    Write,
}

/// One cache line crossing the bus. Two plain words, so that batches can lie in shared memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct BusRecord {
    pub cycle: Cycles,
    /// The line's physical address, with bit 0 set for a write.
    pub word: u64,
}

impl BusRecord {
    #[inline]
    pub const fn new(cycle: Cycles, address: PhysAddr, op: Op) -> Self {
        let word = address.0 & !(LINE_SIZE - 1) | matches!(op, Op::Write) as u64;
        Self { cycle, word }
    }

    #[inline]
    pub const fn address(self) -> PhysAddr {
        PhysAddr(self.word & !(LINE_SIZE - 1))
    }

    #[inline]
    pub const fn op(self) -> Op {
        if self.word & 1 == 0 { Op::Read } else { Op::Write }
    }
}
