//! What describes a memory system.

use serde::{Deserialize, Serialize};

use super::AddressMap;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Dram {
    pub name: String,
    pub map: AddressMap,
    pub page_policy: PagePolicy,
    pub timing: Option<Timing>,
    pub currents: Option<Currents>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PagePolicy {
    /// A row stays open until its bank needs another.
    Open,
    /// A row is closed after each access.
    Closed,
}

/// All in nanoseconds.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Timing {
    pub burst: f64,
    pub rcd: f64,
    pub rp: f64,
    pub ras: f64,
    pub rfc: f64,
    pub refi: f64,
}

/// One chip's datasheet: volts and milliamperes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Currents {
    pub chips_per_rank: f64,
    pub vdd: f64,
    pub idd0: f64,
    pub idd2n: f64,
    pub idd3n: f64,
    pub idd4r: f64,
    pub idd4w: f64,
    pub idd5b: f64,
}

impl Dram {
    /// The time in which every row is refreshed once, which DDR3 and DDR4 do in 8192 steps.
    pub fn refresh_window_ns(&self) -> u64 {
        self.timing.map_or(64_000_000, |timing| (8192.0 * timing.refi) as u64)
    }
}

impl PagePolicy {
    /// In any letter case.
    pub fn from_name(name: &str) -> Option<Self> {
        [Self::Open, Self::Closed].into_iter().find(|it| it.name().eq_ignore_ascii_case(name))
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Open => "open",
            Self::Closed => "closed",
        }
    }
}
