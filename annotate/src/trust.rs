//! How far to trust a result.

use serde::{Deserialize, Serialize};

use crate::Class;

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
    }

    #[inline]
    pub(crate) fn count(&mut self, class: Class, accesses: u64) {
        self.accesses += accesses;
        *match class {
            Class::Attributed => &mut self.attributed,
            Class::Ambiguous => &mut self.ambiguous,
            Class::Kernel => &mut self.kernel,
            Class::Tracer => &mut self.tracer,
            Class::Unknown => &mut self.unknown,
        } += accesses;
    }
}
