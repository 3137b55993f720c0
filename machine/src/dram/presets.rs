//! Finds a memory system by the name that a user gives.

use super::{Dram, file};
use crate::settings::{Error, Presets};

pub const DEFAULT_PRESET: &str = PRESETS.all[0].0;

pub(crate) const PRESETS: Presets = Presets {
    kind: "DRAM",
    all: &[
        ("ddr4-8gb-x8-3200", include_str!("../../presets/ddr4-8gb-x8-3200.toml")),
        ("coffee-lake", include_str!("../../presets/coffee-lake.toml")),
        ("haswell", include_str!("../../presets/haswell.toml")),
        ("ivy-bridge", include_str!("../../presets/haswell.toml")),
    ],
};

impl Dram {
    /// A preset's name, or else the path of a TOML file.
    pub fn load(name: &str) -> Result<Self, Error> {
        Self::parse(name, &PRESETS.text(name)?)
    }

    pub fn parse(name: &str, text: &str) -> Result<Self, Error> {
        file::parse(name, text).map_err(|reason| Error::File { path: name.into(), reason })
    }

    /// For a question that needs more than the file gives.
    pub fn lacks(&self, section: &str) -> Error {
        let reason = format!("this needs a [{section}] section, filled in from the datasheet");
        Error::File { path: self.name.as_str().into(), reason }
    }
}
