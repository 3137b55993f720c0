//! What describes a memory system.

use std::path::PathBuf;

use super::AddressMap;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}: {reason}", path.display())]
    File { path: PathBuf, reason: String },
    #[error("{name:?} is neither a file nor a DRAM preset; the presets are {presets}")]
    Unknown { name: String, presets: String },
}

#[derive(Clone, Debug)]
pub struct Dram {
    pub name: String,
    pub map: AddressMap,
    pub page_policy: PagePolicy,
    pub timing: Option<Timing>,
    pub currents: Option<Currents>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PagePolicy {
    /// A row stays open until its bank needs another.
    Open,
    /// A row is closed after each access.
    Closed,
}

/// All in nanoseconds.
#[derive(Clone, Copy, Debug)]
pub struct Timing {
    pub burst: f64,
    pub rcd: f64,
    pub rp: f64,
    pub ras: f64,
    pub rfc: f64,
    pub refi: f64,
}

/// One chip's datasheet: volts and milliamperes.
#[derive(Clone, Copy, Debug)]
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

    /// For a question that needs more than the file gives.
    pub fn lacks(&self, section: &str) -> Error {
        let reason = format!("this needs a [{section}] section, filled in from the datasheet");
        Error::File { path: self.name.as_str().into(), reason }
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
