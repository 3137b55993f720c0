//! How far to trust a result.

use serde::{Deserialize, Serialize};

/// The first six count the accesses that passed the filters. The rest describe the whole capture.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Trust {
    pub accesses: u64,
    pub attributed: u64,
    pub ambiguous: u64,
    pub kernel: u64,
    pub tracer: u64,
    pub unknown: u64,
    pub lost_events: u64,
    pub lost_records: u64,
    /// Processes with objects or locks that neither the shim nor the probes could see.
    pub unfollowed_processes: u64,
    pub finished: bool,
    /// Markers that were paired with their event.
    pub markers: u64,
    /// Markers that an event names and the card did not deliver.
    pub lost_markers: u64,
    /// Reads in the marker window that no event explains.
    pub stray_markers: u64,
    /// How far off an event without a marker may be placed: the mean and the worst.
    pub clock_error_ns: u64,
    pub worst_clock_error_ns: u64,
    /// The share of physical memory that the card sees.
    pub memory_seen: f64,
    /// The cache and bus time come from the virtual card's model.
    pub modelled: bool,
    /// The accesses are samples, not a complete trace.
    pub sampled: bool,
    /// How long the traced program had the card paused.
    pub paused_ns: u64,
    /// Given with `--region`.
    pub left_out: Option<LeftOut>,
}

/// What `--during` would have kept, and `--region` did not.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LeftOut {
    /// By other threads, by the kernel, or by one of several threads.
    pub reads: u64,
    pub writes: u64,
    /// Counted only by a pass that reads events.
    pub events: u64,
}

impl Trust {
    /// Adds the accesses and lost records that a part of a pass has counted.
    pub(crate) fn add(&mut self, part: &Self) {
        self.accesses += part.accesses;
        self.attributed += part.attributed;
        self.ambiguous += part.ambiguous;
        self.kernel += part.kernel;
        self.tracer += part.tracer;
        self.unknown += part.unknown;
        self.lost_records += part.lost_records;
        if let Some(more) = part.left_out {
            let left_out = self.left_out.get_or_insert_default();
            left_out.reads += more.reads;
            left_out.writes += more.writes;
            left_out.events += more.events;
        }
    }
}
