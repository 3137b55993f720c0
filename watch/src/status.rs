//! The traffic so far, and in the latest interval.

use hmtt_annotate::Trust;

#[derive(Clone, Debug, Default)]
pub struct Status {
    /// From the start of the trace.
    pub time_ns: u64,
    /// The part of it that lies in the time range.
    pub watched_ns: u64,
    /// What rates are taken over, in all and since the last status: the watched time, without the
    /// card's pauses and what lies outside the region of `during`.
    pub counted_ns: u64,
    pub interval_ns: u64,
    pub total: Traffic,
    /// The busiest of the interval first; in the last status, the busiest of all.
    pub processes: Vec<Traffic>,
    pub objects: Vec<Traffic>,
    /// Without the tally, accesses that no alert needed count as unknown.
    pub trust: Trust,
    pub alerts: u64,
    pub silenced: u64,
    /// Records that have been waiting in the capture, if the watcher is not keeping up.
    pub behind: Option<u64>,
    /// Rules whose memory has not appeared.
    pub idle_rules: Vec<String>,
    /// The filters that nothing has passed so far, each as its flag and value.
    pub idle_filters: Vec<String>,
    pub live: bool,
    pub ended: bool,
}

/// Reads, then writes.
#[derive(Clone, Debug, Default)]
pub struct Traffic {
    pub name: String,
    pub pid: Option<u32>,
    pub recent: [u64; 2],
    pub all: [u64; 2],
}
