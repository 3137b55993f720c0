//! Where a machine had its windows and its PCI hole.

use std::path::Path;
use std::str::FromStr;

use hmtt_files::quantity;
use hmtt_protocol::PhysAddr;
use hmtt_protocol::packed::Hole;

use crate::error::{At, Error, Result};
use crate::manifest::CYCLE_NS;

const KEYS: &str =
    "kernel_tags, user_tags, log_buffer, log_size, hole_start, hole_size and cycle_ns";

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Layout {
    pub kernel_tags: PhysAddr,
    pub user_tags: PhysAddr,
    pub log_buffer: PhysAddr,
    pub log_size: u64,
    pub hole: Hole,
    pub cycle_ns: f64,
}

impl Layout {
    pub const DDR3: Self = Self {
        kernel_tags: PhysAddr(0x6_4c00_0000),
        user_tags: PhysAddr(0x6_4400_0000),
        log_buffer: PhysAddr(0x5_0400_0000),
        log_size: 5 << 30,
        hole: Hole::CLASSIC,
        cycle_ns: 2.5,
    };
    pub const DDR4: Self = Self {
        kernel_tags: PhysAddr(0xb_4c00_0000),
        user_tags: PhysAddr(0xb_4400_0000),
        log_buffer: PhysAddr(0xa_0400_0000),
        ..Self::DDR3
    };

    /// Reads a TOML file. What it leaves out is as in `DDR3`.
    fn read(path: &Path) -> Result<Self> {
        let table = hmtt_files::read_settings(path).at(path)?;
        if table.is_empty() {
            return Err(Error::invalid(path, format!("the layout sets none of {KEYS}")));
        }
        let mut layout = Self::DDR3;
        for (key, value) in &table {
            layout
                .set(key, &hmtt_files::spelling(value))
                .map_err(|cause| Error::invalid(path, format!("{key}: {cause}")))?;
        }
        Ok(layout)
    }

    fn set(&mut self, key: &str, text: &str) -> Result<(), String> {
        let address = || match quantity::size(text).map_err(|cause| cause.to_string())? {
            address if address < 1 << 52 && address.is_multiple_of(4096) => Ok(address),
            _ => Err(format!("{text} is not a multiple of 4096 within 52 bits")),
        };
        match key {
            "kernel_tags" => self.kernel_tags = PhysAddr(address()?),
            "user_tags" => self.user_tags = PhysAddr(address()?),
            "log_buffer" => self.log_buffer = PhysAddr(address()?),
            "log_size" => self.log_size = address()?,
            "hole_start" => self.hole.start = address()?,
            "hole_size" => self.hole.size = address()?,
            "cycle_ns" => self.cycle_ns = parse_cycle_ns(text)?,
            _ => return Err(format!("unknown key; the keys are {KEYS}")),
        }
        Ok(())
    }
}

/// The length of a cycle, as `2.5` or `2.5ns`.
pub fn parse_cycle_ns(text: &str) -> Result<f64, String> {
    let length = text.to_lowercase().trim().trim_end_matches("ns").trim_end().parse().ok();
    length
        .filter(|length| CYCLE_NS.contains(length))
        .ok_or_else(|| format!("{text:?} is not a number of nanoseconds, such as 2.5"))
}

impl Default for Layout {
    fn default() -> Self {
        Self::DDR3
    }
}

/// `ddr3`, `ddr4` or the name of a layout file.
impl FromStr for Layout {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match (text.to_lowercase().as_str(), Path::new(text)) {
            ("ddr3", _) => Ok(Self::DDR3),
            ("ddr4", _) => Ok(Self::DDR4),
            (_, path) if path.try_exists().at(path)? => Self::read(path),
            (_, path) => Err(Error::invalid(path, "a layout is ddr3, ddr4 or an existing file")),
        }
    }
}
