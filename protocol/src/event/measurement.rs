//! Readings from the machine's own counters.

use alloc::string::String;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use super::ids::NameId;
use crate::{Op, PhysAddr, VirtAddr};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum MeasurementEvent {
    /// What a `perf_event_open` counter gained during one region of the event's thread. It was
    /// counting for `running_ns` out of `enabled_ns`.
    Counter { region: NameId, counter: NameId, value: u64, enabled_ns: u64, running_ns: u64 },
    /// The machine has no such counter, which is not the same as a count of zero.
    CounterMissing { counter: NameId },
    /// What a RAPL domain used during the event's `span`.
    Energy { domain: String, microjoules: u64 },
    /// A load or store that `perf mem` sampled, and the capture's next record. `weight` is its
    /// latency in CPU cycles, or 0 if the hardware gave none.
    Sample {
        ip: VirtAddr,
        vaddr: VirtAddr,
        paddr: Option<PhysAddr>,
        op: Op,
        weight: u64,
        level: MemoryLevel,
    },
    /// The misses of a modelled TLB during the event's `span` whose walks stayed in the caches, by the
    /// line of the page table that had their entry.
    CachedWalks { lines: Vec<(PhysAddr, u64)> },
}

/// Where a sampled access found its line.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum MemoryLevel {
    Unknown,
    L1,
    /// It was on its way for an earlier miss.
    FillBuffer,
    L2,
    L3,
    /// A fourth level, or another socket's cache.
    OtherCache,
    Memory,
}

impl MemoryLevel {
    pub const ALL: [Self; 7] = [
        Self::Unknown,
        Self::L1,
        Self::FillBuffer,
        Self::L2,
        Self::L3,
        Self::OtherCache,
        Self::Memory,
    ];

    pub fn name(self) -> &'static str {
        ["unknown", "l1", "fill_buffer", "l2", "l3", "other_cache", "memory"][self as usize]
    }
}
