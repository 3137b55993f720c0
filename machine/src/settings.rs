//! What the files of machines and of DRAM have in common: presets, sections and errors.

use std::path::{Path, PathBuf};

use toml::{Table, Value};

const LARGEST_FILE: u64 = 64 << 10;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}: {reason}", path.display())]
    File { path: PathBuf, reason: String },
    #[error("{name:?} is neither a file nor a {kind} preset; the presets are {presets}")]
    Unknown { name: String, kind: &'static str, presets: String },
}

/// Each with its name and its text.
pub(crate) struct Presets {
    pub kind: &'static str,
    pub all: &'static [(&'static str, &'static str)],
}

impl Presets {
    pub fn find(&self, name: &str) -> Option<(&'static str, &'static str)> {
        let spelling = name.trim().to_lowercase().replace(['_', ' '], "-");
        self.all.iter().copied().find(|(preset, _)| *preset == spelling)
    }

    pub fn names(&self) -> String {
        self.all.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", ")
    }

    /// Of the preset, or else of the file of that name.
    pub fn text(&self, name: &str) -> Result<String, Error> {
        match self.find(name) {
            Some((_, text)) => Ok(text.into()),
            None if Path::new(name).try_exists().unwrap_or(true) => {
                hmtt_files::read_text(Path::new(name), LARGEST_FILE)
                    .map_err(|cause| Error::File { path: name.into(), reason: cause.to_string() })
            }
            None => {
                Err(Error::Unknown { name: name.into(), kind: self.kind, presets: self.names() })
            }
        }
    }
}

/// Its keys may be in any letter case, with or without their underscores.
pub(crate) struct Section {
    pub name: &'static str,
    values: Vec<(&'static str, Value)>,
}

impl Section {
    pub fn of(name: &'static str, value: Value, keys: &[&'static str]) -> Result<Self, String> {
        match value {
            Value::Table(table) => Self::new(name, table, keys),
            _ => Err(format!("{name} must be a section, which starts with the line [{name}]")),
        }
    }

    pub fn new(name: &'static str, table: Table, keys: &[&'static str]) -> Result<Self, String> {
        let plain = |key: &str| key.to_lowercase().replace(['_', '-', ' '], "");
        let place = if name.is_empty() { "the file".into() } else { format!("[{name}]") };
        let mut values: Vec<(&str, Value)> = Vec::new();
        for (typed, value) in table {
            let Some(&key) = keys.iter().find(|key| plain(key) == plain(&typed)) else {
                return Err(format!("{place} has {typed:?}; its keys are {}", keys.join(", ")));
            };
            if values.iter().any(|(known, _)| *known == key) {
                return Err(format!("{place} has {key} twice"));
            }
            values.push((key, value));
        }
        Ok(Self { name, values })
    }

    pub fn take(&mut self, key: &str) -> Option<Value> {
        let index = self.values.iter().position(|(known, _)| *known == key)?;
        Some(self.values.swap_remove(index).1)
    }
}
