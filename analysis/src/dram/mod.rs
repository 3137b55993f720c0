//! A memory system: where each address lies in it, how fast its chips are and what they draw.

mod banks;
mod file;
mod map;

use std::path::Path;

pub use banks::{Banks, Outcome};
pub use map::{AddressMap, BankName, Location};

use crate::{Error, text};

pub const DEFAULT_PRESET: &str = PRESETS[0].0;

const PRESETS: [(&str, &str); 4] = [
    ("ddr4-8gb-x8-3200", include_str!("../../presets/ddr4-8gb-x8-3200.toml")),
    ("coffee-lake", include_str!("../../presets/coffee-lake.toml")),
    ("haswell", include_str!("../../presets/haswell.toml")),
    ("ivy-bridge", include_str!("../../presets/haswell.toml")),
];

const LARGEST_FILE: u64 = 64 << 10;

#[derive(Clone, Debug)]
pub struct Dram {
    pub name: String,
    pub map: AddressMap,
    pub page_policy: PagePolicy,
    pub timing: Option<Timing>,
    pub(crate) currents: Option<Currents>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum PagePolicy {
    /// A row stays open until its bank needs another
    Open,
    /// A row is closed after each access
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
pub(crate) struct Currents {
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
    /// A preset's name, or else the path of a TOML file.
    pub fn load(name: &str) -> Result<Self, Error> {
        let spelling = name.trim().to_lowercase().replace(['_', ' '], "-");
        let text = match PRESETS.iter().find(|(preset, _)| *preset == spelling) {
            Some((_, text)) => (*text).to_owned(),
            None if Path::new(name).try_exists().unwrap_or(true) => {
                text::read(Path::new(name), LARGEST_FILE)?
            }
            None => {
                let presets = PRESETS.map(|(preset, _)| preset).join(", ");
                return Err(Error::Option(format!(
                    "{name:?} is neither a file nor a DRAM preset; the presets are {presets}"
                )));
            }
        };
        Self::parse(name, &text)
    }

    pub fn parse(name: &str, text: &str) -> Result<Self, Error> {
        file::parse(name, text).map_err(|reason| Error::File { path: name.into(), reason })
    }

    /// The time in which every row is refreshed once, which DDR3 and DDR4 do in 8192 steps.
    pub fn refresh_window_ns(&self) -> u64 {
        self.timing.map_or(64_000_000, |timing| (8192.0 * timing.refi) as u64)
    }

    pub(crate) fn lacks(&self, section: &str) -> Error {
        let reason = format!("this needs a [{section}] section, filled in from the datasheet");
        Error::File { path: self.name.as_str().into(), reason }
    }
}

impl PagePolicy {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Open => "open",
            Self::Closed => "closed",
        }
    }
}
