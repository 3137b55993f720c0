//! Readings from the machine's own counters.

use alloc::string::String;

use serde::{Deserialize, Serialize};

use super::NameId;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum MeasurementEvent {
    /// What a `perf_event_open` counter gained during one region of the event's thread. It was
    /// counting for `running_ns` out of `enabled_ns`.
    Counter { region: NameId, counter: NameId, value: u64, enabled_ns: u64, running_ns: u64 },
    /// The machine has no such counter, which is not the same as a count of zero.
    CounterMissing { counter: NameId },
    /// What a RAPL domain used during the event's `span`.
    Energy { domain: String, microjoules: u64 },
}
