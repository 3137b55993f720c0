//! `card.toml`: what a lab knows about its card and its two machines.

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

use hmtt_files::quantity;
use hmtt_files::spelling;
use hmtt_protocol::packed::Hole;
use hmtt_protocol::{DimmAddr, PhysAddr};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize};

use crate::{Error, Result};

pub(crate) const MAP_REGISTERS: usize = 18;
/// The ring starts this far after the status word.
pub(crate) const RING_OFFSET: u64 = 1 << 20;
pub(crate) const WINDOW_SIZE: u64 = 1 << 20;
const MAX_RING: u64 = 8 << 30;
const MAX_ADDRESS: u64 = 1 << 52;

/// `docs/lab.md` explains the keys.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub registers: PathBuf,
    pub memory: PathBuf,
    #[serde(deserialize_with = "number")]
    pub status_address: u64,
    #[serde(deserialize_with = "number")]
    pub ring_size: u64,
    #[serde(deserialize_with = "number")]
    pub segment_size: u64,
    #[serde(deserialize_with = "numbers")]
    pub address_map: Vec<u64>,
    #[serde(deserialize_with = "number")]
    pub configuration: u64,
    pub command_device: PathBuf,
    #[serde(deserialize_with = "number")]
    pub command_window: u64,
    #[serde(deserialize_with = "number")]
    pub filter_start: u64,
    #[serde(deserialize_with = "number")]
    pub filter_end: u64,
    #[serde(deserialize_with = "number")]
    pub hole_start: u64,
    #[serde(deserialize_with = "number")]
    pub hole_size: u64,
    #[serde(deserialize_with = "nanoseconds")]
    pub cycle_ns: f64,
    #[serde(deserialize_with = "share")]
    pub share_seen: f64,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            registers: "/dev/hmtt_pcie".into(),
            memory: "/dev/memory_dev".into(),
            status_address: 0,
            ring_size: MAX_RING,
            segment_size: 64 << 20,
            address_map: Vec::new(),
            configuration: 0x1000f,
            command_device: "/dev/mem".into(),
            command_window: 0,
            filter_start: 0,
            filter_end: 1 << 40,
            hole_start: Hole::CLASSIC.start,
            hole_size: Hole::CLASSIC.size,
            cycle_ns: 2.5,
            share_seen: 1.0,
        }
    }
}

impl Config {
    /// Devices that the file names by a relative path lie beside it.
    pub fn read(path: &Path) -> Result<Self> {
        let refuse = |problem: &dyn ToString| Error::Config {
            path: path.into(),
            problem: problem.to_string(),
        };
        let settings = hmtt_files::read_settings(path).map_err(|cause| match cause.kind() {
            io::ErrorKind::NotFound => {
                refuse(&format!("{cause}; docs/lab.md shows how to write it"))
            }
            _ => refuse(&cause),
        })?;
        let mut config = Self::deserialize(settings)
            .map_err(|cause| refuse(&cause.to_string().trim_end().replace('\n', " ")))?;
        config.check().map_err(|problem| refuse(&problem))?;
        for device in [&mut config.registers, &mut config.memory, &mut config.command_device] {
            *device = path.with_file_name("").join(&device);
        }
        Ok(config)
    }

    /// Whether this machine holds the card's PCIe end, rather than its DIMM end.
    pub fn is_receiver_machine(&self) -> bool {
        self.registers.exists()
    }

    /// The card writes wherever it is told to, so nothing here is guessed.
    pub(crate) fn check(&self) -> Result<(), &'static str> {
        let is_page = |address: u64| address.is_multiple_of(4096) && address < MAX_ADDRESS;
        let is_set = |address: u64| address > 0 && is_page(address);
        let rules = [
            (
                is_set(self.status_address),
                "status_address must be the page at which the receiver's reserved memory starts",
            ),
            (is_set(self.segment_size), "segment_size must be a multiple of 4096"),
            (
                self.ring_size.is_multiple_of(self.segment_size)
                    && (self.segment_size.saturating_mul(4)..=MAX_RING).contains(&self.ring_size),
                "ring_size must be four or more whole segments, and at most 8 GiB",
            ),
            (self.address_map.len() == MAP_REGISTERS, "address_map must list 18 values"),
            (
                is_page(self.hole_start) && is_page(self.hole_size),
                "hole_start and hole_size must be multiples of 4096",
            ),
            (
                is_set(self.command_window)
                    && self.hole().dimm(PhysAddr(self.command_window)).is_some(),
                "command_window must be a page of reserved memory on the machine under test",
            ),
            (self.filter_start < self.filter_end, "filter_start must be below filter_end"),
            ((1e-3..=1e6).contains(&self.cycle_ns), "cycle_ns must be from 0.001 to 1000000"),
            (
                self.share_seen > 0.0 && self.share_seen <= 1.0,
                "share_seen must be above 0 and at most 1",
            ),
        ];
        rules.into_iter().find(|(holds, _)| !holds).map_or(Ok(()), |(_, rule)| Err(rule))
    }

    /// With `None` the filter stays as it is.
    pub fn filtered(self, range: Option<Range<u64>>) -> Self {
        let range = range.unwrap_or(self.filter_start..self.filter_end);
        Self { filter_start: range.start, filter_end: range.end, ..self }
    }

    pub fn is_filtered(&self) -> bool {
        self.filter_start > 0 || self.filter_end < Self::default().filter_end
    }

    pub(crate) fn hole(&self) -> Hole {
        Hole { start: self.hole_start, size: self.hole_size }
    }

    /// A bound inside the hole moves to the memory after it.
    pub(crate) fn bound(&self, physical: u64) -> DimmAddr {
        self.hole().dimm(PhysAddr(physical)).unwrap_or(DimmAddr(self.hole_start))
    }

    pub(crate) fn ring_address(&self) -> u64 {
        self.status_address + RING_OFFSET
    }
}

/// `4096`, `0x1000` or `"4 KiB"`.
fn number<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
    quantity::size(&spelling(&toml::Value::deserialize(deserializer)?)).map_err(D::Error::custom)
}

fn numbers<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u64>, D::Error> {
    let values = Vec::<toml::Value>::deserialize(deserializer)?;
    values.iter().map(|value| quantity::size(&spelling(value)).map_err(D::Error::custom)).collect()
}

fn nanoseconds<'de, D: Deserializer<'de>>(deserializer: D) -> Result<f64, D::Error> {
    fraction(deserializer, ("ns", 1.0), "2.5")
}

fn share<'de, D: Deserializer<'de>>(deserializer: D) -> Result<f64, D::Error> {
    fraction(deserializer, ("%", 100.0), "0.5")
}

/// A number that ends in `unit` is divided by `divisor`.
fn fraction<'de, D: Deserializer<'de>>(
    deserializer: D,
    (unit, divisor): (&str, f64),
    example: &str,
) -> Result<f64, D::Error> {
    let text = spelling(&toml::Value::deserialize(deserializer)?).to_lowercase();
    let (number, divisor) =
        text.trim().strip_suffix(unit).map_or((&*text, 1.0), |it| (it, divisor));
    let refuse =
        |_| format!("{text:?} is not a number with a point for decimals, such as {example}");
    Ok(number.trim().parse::<f64>().map_err(refuse).map_err(D::Error::custom)? / divisor)
}
