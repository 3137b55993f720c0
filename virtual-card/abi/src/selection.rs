//! The part of a run that is to be traced.

use serde::{Deserialize, Serialize};

/// Times are the guest's. They count from the program's start, or from when the region first begins.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Selection {
    /// As `hmtt_protocol::region_key` gives it.
    pub region: Option<u64>,
    pub skip_ns: u64,
    pub length_ns: Option<u64>,
}
