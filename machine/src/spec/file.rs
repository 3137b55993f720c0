//! The TOML file that describes a machine. What it leaves out is as in the preset that is its `base`.

use std::fmt::Write;
use std::path::Path;

use hmtt_files::{quantity, spelling};
use toml::Value;

use super::{MemorySpec, Spec};
use crate::dram::{self, Dram};
use crate::settings::{Error, Presets, Section};

pub const DEFAULT_MACHINE: &str = PRESETS.all[0].0;

const PRESETS: Presets = Presets {
    kind: "machine",
    all: &[
        ("desktop", include_str!("../../presets/machines/desktop.toml")),
        ("server", include_str!("../../presets/machines/server.toml")),
    ],
};

const MOST_CHANNELS: u64 = 16;

/// A key's place in a [`Spec`].
enum Field<'a> {
    Count(&'a mut u64),
    Size(&'a mut u64),
    /// With the unit that may follow it.
    Number(&'a mut f64, &'static str),
    Name(&'a mut String),
}

type Keys<'a> = Vec<(&'static str, Field<'a>)>;

impl Field<'_> {
    fn set(&mut self, value: &Value) -> Result<(), String> {
        let text = spelling(value);
        let number = |unit: &str| {
            let plain = text.trim().to_lowercase().replace('_', "");
            plain.strip_suffix(unit).unwrap_or(&plain).trim().parse::<f64>().ok()
        };
        match self {
            Self::Count(count) => {
                let whole = number("").filter(|it| it.fract() == 0.0 && *it >= 0.0);
                **count = whole.ok_or("must be a whole number, with no unit or comma")? as u64;
            }
            Self::Size(size) => {
                **size =
                    quantity::size(&text).map_err(|cause| format!("must be a size: {cause}"))?;
            }
            Self::Number(field, unit) => {
                **field = number(unit)
                    .ok_or("must be a number such as 3.5, with no comma or other unit")?;
            }
            Self::Name(name) => **name = value.as_str().ok_or("must be a name in quotes")?.into(),
        }
        Ok(())
    }

    fn spell(&self) -> String {
        match self {
            Self::Count(count) => count.to_string(),
            Self::Size(size) if size.is_multiple_of(1 << 20) => format!("\"{}M\"", **size >> 20),
            Self::Size(size) if size.is_multiple_of(1 << 10) => format!("\"{}K\"", **size >> 10),
            Self::Size(size) => size.to_string(),
            Self::Number(number, _) => number.to_string(),
            Self::Name(name) => Value::from(name.as_str()).to_string(),
        }
    }
}

impl Spec {
    /// A preset's name, or else the path of a TOML file.
    pub fn load(name: &str) -> Result<Self, Error> {
        let text = PRESETS.text(name)?;
        Self::parse(PRESETS.find(name).map_or(name, |(preset, _)| preset), &text)
    }

    pub fn parse(name: &str, text: &str) -> Result<Self, Error> {
        Self::read(name, text).map_err(|reason| Error::File { path: name.into(), reason })
    }

    pub fn to_toml(&self) -> String {
        let mut text = String::new();
        for (section, keys) in self.clone().sections() {
            _ = writeln!(text, "\n[{section}]");
            keys.iter().for_each(|(key, field)| _ = writeln!(text, "{key} = {}", field.spell()));
        }
        text
    }

    /// Loads the DRAM that `memory` names, a file being sought in `folder`, and checks the whole.
    pub fn complete(mut self, folder: &Path) -> Result<Self, String> {
        let MemorySpec { channels, dram, huge_pages, .. } = &mut self.memory;
        *huge_pages = huge_pages.trim().to_lowercase();
        if !channels.is_power_of_two() || *channels > MOST_CHANNELS {
            return Err(format!("[memory] channels is {channels}, and must be 1, 2, 4, 8 or 16"));
        }
        let name = match dram::PRESETS.find(&dram.name) {
            Some((preset, _)) => preset.into(),
            None => folder.join(&dram.name).to_string_lossy().into_owned(),
        };
        *dram = Dram::load(&name).map_err(|cause| cause.to_string())?;
        dram.map = dram.map.with_more_channels(channels.ilog2())?;
        self.check().map(|()| self)
    }

    fn read(name: &str, text: &str) -> Result<Self, String> {
        let dram = Dram::load(dram::DEFAULT_PRESET).map_err(|cause| cause.to_string())?;
        let (core, l1, l2, llc, tlb, prefetch) = Default::default();
        let huge_pages = MemorySpec::HUGE_PAGES[0].into();
        let memory = MemorySpec { latency_ns: 0.0, channels: 1, dram, huge_pages };
        let mut spec = Self { name: name.into(), core, l1, l2, llc, tlb, prefetch, memory };
        let mut root = spec.root(text)?;
        let base = root.take("base").map_or(DEFAULT_MACHINE.into(), |base| spelling(&base));
        let unknown = || format!("base is {base:?}, and must be one of {}", PRESETS.names());
        let (_, preset) = PRESETS.find(&base).ok_or_else(unknown)?;
        let preset = spec.root(preset)?;
        spec.apply(preset)?;
        spec.apply(root)?;
        spec.complete(Path::new(name).parent().unwrap_or(Path::new("")))
    }

    fn root(&mut self, text: &str) -> Result<Section, String> {
        let table = hmtt_files::parse_toml(text)?;
        if table.is_empty() {
            return Err(
                "it describes no machine; `hmtt probe --save FILE` writes an example".into()
            );
        }
        let names = self.sections().map(|(name, _)| name);
        Section::new("", table, &[&["base"], &names[..]].concat())
    }

    fn apply(&mut self, mut root: Section) -> Result<(), String> {
        for (name, keys) in self.sections() {
            let Some(value) = root.take(name) else { continue };
            let mut section =
                Section::of(name, value, &Vec::from_iter(keys.iter().map(|key| key.0)))?;
            for (key, mut field) in keys {
                if let Some(value) = section.take(key) {
                    field
                        .set(&value)
                        .map_err(|why| format!("[{name}] {key} is {value}, and {why}"))?;
                }
            }
        }
        Ok(())
    }

    fn sections(&mut self) -> [(&'static str, Keys<'_>); 7] {
        use Field::{Count, Name, Number, Size};
        let Self { core, l1, l2, llc, tlb, prefetch, memory, .. } = self;
        let [l1, l2, llc] = [l1, l2, llc].map(|cache| {
            vec![
                ("size", Size(&mut cache.size)),
                ("ways", Count(&mut cache.ways)),
                ("latency_ns", Number(&mut cache.latency_ns, "ns")),
            ]
        });
        let core = vec![
            ("ghz", Number(&mut core.ghz, "ghz")),
            ("width", Number(&mut core.width, "")),
            ("window", Count(&mut core.window)),
            ("scheduler", Count(&mut core.scheduler)),
            ("misses", Count(&mut core.misses)),
            ("mispredict_cycles", Count(&mut core.mispredict_cycles)),
            ("line_ns", Number(&mut core.line_ns, "ns")),
        ];
        let tlb = vec![
            ("l1_entries", Count(&mut tlb.l1_entries)),
            ("l2_entries", Count(&mut tlb.l2_entries)),
            ("l2_latency_ns", Number(&mut tlb.l2_latency_ns, "ns")),
            ("walk_ns", Number(&mut tlb.walk_ns, "ns")),
        ];
        let prefetch = vec![
            ("streams", Count(&mut prefetch.streams)),
            ("distance", Count(&mut prefetch.distance)),
            ("strides", Count(&mut prefetch.strides)),
            ("in_flight", Count(&mut prefetch.in_flight)),
        ];
        let memory = vec![
            ("latency_ns", Number(&mut memory.latency_ns, "ns")),
            ("dram", Name(&mut memory.dram.name)),
            ("channels", Count(&mut memory.channels)),
            ("huge_pages", Name(&mut memory.huge_pages)),
        ];
        [
            ("core", core),
            ("l1", l1),
            ("l2", l2),
            ("llc", llc),
            ("tlb", tlb),
            ("prefetch", prefetch),
            ("memory", memory),
        ]
    }
}
