//! Finds a memory system by the name that a user gives.

use std::path::Path;

use super::{Dram, Error, file};

pub const DEFAULT_PRESET: &str = PRESETS[0].0;

const PRESETS: [(&str, &str); 4] = [
    ("ddr4-8gb-x8-3200", include_str!("../../presets/ddr4-8gb-x8-3200.toml")),
    ("coffee-lake", include_str!("../../presets/coffee-lake.toml")),
    ("haswell", include_str!("../../presets/haswell.toml")),
    ("ivy-bridge", include_str!("../../presets/haswell.toml")),
];

const LARGEST_FILE: u64 = 64 << 10;

impl Dram {
    /// A preset's name, or else the path of a TOML file.
    pub fn load(name: &str) -> Result<Self, Error> {
        let spelling = name.trim().to_lowercase().replace(['_', ' '], "-");
        let text = match PRESETS.iter().find(|(preset, _)| *preset == spelling) {
            Some((_, text)) => (*text).to_owned(),
            None if Path::new(name).try_exists().unwrap_or(true) => {
                hmtt_files::read_text(Path::new(name), LARGEST_FILE)
                    .map_err(|cause| Error::File { path: name.into(), reason: cause.to_string() })?
            }
            None => {
                let presets = PRESETS.map(|(preset, _)| preset).join(", ");
                return Err(Error::Unknown { name: name.into(), presets });
            }
        };
        Self::parse(name, &text)
    }

    pub fn parse(name: &str, text: &str) -> Result<Self, Error> {
        file::parse(name, text).map_err(|reason| Error::File { path: name.into(), reason })
    }
}
