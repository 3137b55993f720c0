//! What accesses are grouped by.

use std::fmt;
use std::ops::Deref;
use std::str::FromStr;

use super::needs::Needs;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Key {
    Process,
    Thread,
    Mapping,
    Object,
    Site,
    Region,
    Function,
    Page,
    Source,
    Cgroup,
    Line,
    Symbol,
    Field,
    Program,
}

impl Key {
    pub const ALL: [Self; 14] = [
        Self::Process,
        Self::Thread,
        Self::Mapping,
        Self::Object,
        Self::Site,
        Self::Region,
        Self::Function,
        Self::Page,
        Self::Source,
        Self::Cgroup,
        Self::Line,
        Self::Symbol,
        Self::Field,
        Self::Program,
    ];

    pub fn needs_objects(self) -> bool {
        matches!(self, Self::Object | Self::Site | Self::Field)
    }

    /// Whether it has no answer at all in a capture without instructions.
    pub fn needs_code(self) -> bool {
        matches!(self, Self::Line | Self::Symbol)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Process => "process",
            Self::Thread => "thread",
            Self::Mapping => "mapping",
            Self::Object => "object",
            Self::Site => "site",
            Self::Region => "region",
            Self::Function => "function",
            Self::Page => "page",
            Self::Source => "source",
            Self::Cgroup => "cgroup",
            Self::Line => "line",
            Self::Symbol => "symbol",
            Self::Field => "field",
            Self::Program => "program",
        }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Key {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let key = Self::ALL.into_iter().find(|key| key.name().eq_ignore_ascii_case(text.trim()));
        key.ok_or_else(|| format!("the keys are {}", Self::ALL.map(Self::name).join(", ")))
    }
}

/// One key or several, each at most once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Keys {
    list: [Key; Key::ALL.len()],
    count: usize,
}

impl Keys {
    pub fn needs(self) -> Needs {
        Needs {
            objects: self.iter().any(|key| key.needs_objects()),
            code: self.iter().any(|key| key.needs_code()),
            fields: self.contains(&Key::Field),
            ..Needs::default()
        }
    }
}

impl<const N: usize> From<[Key; N]> for Keys {
    fn from(keys: [Key; N]) -> Self {
        let mut list = Key::ALL;
        list[..N].copy_from_slice(&keys);
        Self { list, count: N }
    }
}

impl From<Key> for Keys {
    fn from(key: Key) -> Self {
        [key].into()
    }
}

impl PartialEq<Key> for Keys {
    fn eq(&self, key: &Key) -> bool {
        **self == [*key]
    }
}

impl Deref for Keys {
    type Target = [Key];

    fn deref(&self) -> &[Key] {
        &self.list[..self.count]
    }
}

impl fmt::Display for Keys {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Vec::from_iter(self.iter().map(|key| key.name())).join(","))
    }
}

impl FromStr for Keys {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let separates = |letter: char| letter.is_whitespace() || ",;+".contains(letter);
        let mut keys = Self { list: Key::ALL, count: 0 };
        for word in text.split(separates).filter(|word| !word.is_empty()) {
            let key: Key = word.parse()?;
            if keys.contains(&key) {
                return Err(format!("the key {key} is named twice"));
            }
            keys.list[keys.count] = key;
            keys.count += 1;
        }
        if keys.is_empty() { text.parse().map(Key::into) } else { Ok(keys) }
    }
}
