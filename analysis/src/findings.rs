//! What every analysis returns, in one shape that the terminal, JSON and the HTML page all show.

use std::fmt;

use hmtt_annotate::Keys;
use serde::ser::{Serialize, SerializeMap, Serializer};

/// As JSON, an object with `summary`, `notes`, each figure, and each table as a list of objects.
#[derive(Clone, Debug, Default)]
pub struct Findings {
    /// What a person should take away, a sentence each.
    pub summary: Vec<String>,
    /// What was modelled or assumed, and what limits the result.
    pub notes: Vec<String>,
    pub figures: Vec<(&'static str, Cell)>,
    pub tables: Vec<Table>,
    pub unsure: Option<UnsureShare>,
}

/// How much of what the table by `key` counts is in rows that stand for several answers, or none.
#[derive(Clone, Copy, Debug)]
pub struct UnsureShare {
    pub key: Keys,
    pub part: u64,
    pub whole: u64,
}

#[derive(Clone, Debug)]
pub struct Table {
    pub key: &'static str,
    pub title: String,
    /// The JSON keys.
    pub columns: Vec<String>,
    pub rows: Vec<Vec<Cell>>,
    pub extent: Extent,
    /// Further columns, which only JSON has: each one's key, and a cell for each row.
    pub for_scripts: Vec<(String, Vec<Cell>)>,
}

/// How much of a table a person wants to see. JSON has all of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extent {
    /// Sorted, so the first rows matter most.
    Top,
    Whole,
    /// For scripts and charts.
    Detail,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Cell {
    /// Not known, which is not zero.
    None,
    Text(String),
    /// A number that names something, such as a process or a bank.
    Id(u64),
    Count(u64),
    Signed(i64),
    Bytes(u64),
    Nanos(i64),
    Address(u64),
    /// A fraction, shown as a percentage.
    Share(f64),
    Real(f64),
}

/// `row![a, b]`: cells from counts, text, other cells and options of them.
macro_rules! row {
    ($($cell:expr),* $(,)?) => { vec![$($crate::Cell::from($cell)),*] };
}
pub(crate) use row;

impl Findings {
    pub(crate) fn say(&mut self, sentence: impl Into<String>) {
        self.summary.push(sentence.into());
    }

    pub(crate) fn note(&mut self, sentence: impl Into<String>) {
        self.notes.push(sentence.into());
    }

    pub(crate) fn figure(&mut self, key: &'static str, value: impl Into<Cell>) {
        self.figures.push((key, value.into()));
    }

    /// `columns` are separated by spaces.
    pub(crate) fn table(
        &mut self,
        (key, title, extent): (&'static str, &str, Extent),
        columns: &str,
        rows: impl IntoIterator<Item = Vec<Cell>>,
    ) {
        let columns: Vec<_> = columns.split_whitespace().map(String::from).collect();
        let rows: Vec<_> = rows.into_iter().collect();
        assert!(rows.iter().all(|row| row.len() == columns.len()), "the columns of {key}");
        let (title, for_scripts) = (title.into(), Vec::new());
        self.tables.push(Table { key, title, columns, rows, extent, for_scripts });
    }

    /// Takes a column of the last table out of what people see.
    pub(crate) fn leave_to_scripts(&mut self, column: &str) {
        let table = self.tables.last_mut().expect("a table has been added");
        let index = table.columns.iter().position(|key| key == column).expect("it has the column");
        let cells = table.rows.iter_mut().map(|row| row.remove(index)).collect();
        table.for_scripts.push((table.columns.remove(index), cells));
    }
}

impl Table {
    /// The columns' titles for people, where the cells carry the unit.
    pub fn headers(&self) -> Vec<String> {
        let title = |(index, key): (usize, &String)| {
            let bare = |row: &Vec<Cell>| matches!(row[index], Cell::Real(_));
            let unit = if self.rows.iter().any(bare) { " (ns)" } else { "" };
            let key = key.strip_suffix("_ns").map_or(key.to_string(), |key| format!("{key}{unit}"));
            let units = [("_mj", " (mJ)"), ("_mw", " (mW)"), ("_mb_per_s", " (MB/s)"), ("_", " ")];
            units.iter().fold(key, |key, (from, to)| key.replace(from, to))
        };
        self.columns.iter().enumerate().map(title).collect()
    }
}

impl Cell {
    pub(crate) fn share(part: u64, whole: u64) -> Self {
        if whole == 0 { Self::None } else { Self::Share(part as f64 / whole as f64) }
    }

    pub(crate) fn nanos(nanoseconds: u64) -> Self {
        Self::Nanos(i64::try_from(nanoseconds).unwrap_or(i64::MAX))
    }

    pub(crate) fn id(number: u32) -> Self {
        Self::Id(number.into())
    }

    /// For charts.
    pub fn number(&self) -> Option<f64> {
        match *self {
            Self::None | Self::Text(_) => None,
            Self::Id(n) | Self::Count(n) | Self::Bytes(n) | Self::Address(n) => Some(n as f64),
            Self::Signed(n) | Self::Nanos(n) => Some(n as f64),
            Self::Share(n) | Self::Real(n) => Some(n),
        }
    }
}

impl From<u64> for Cell {
    fn from(count: u64) -> Self {
        Self::Count(count)
    }
}

impl From<f64> for Cell {
    fn from(real: f64) -> Self {
        if real.is_finite() { Self::Real(real) } else { Self::None }
    }
}

impl From<String> for Cell {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

impl From<&str> for Cell {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl<T: Into<Cell>> From<Option<T>> for Cell {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::None, Into::into)
    }
}

impl fmt::Display for Cell {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::None => f.write_str("-"),
            Self::Text(text) => f.write_str(text),
            Self::Id(number) => write!(f, "{number}"),
            Self::Signed(number) => write!(f, "{number:+}"),
            Self::Count(count) => {
                let digits = count.to_string();
                let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
                f.write_str(&groups.collect::<Vec<_>>().join(","))
            }
            Self::Bytes(bytes) => {
                scaled(f, *bytes as f64, 1024.0, &["B", "KiB", "MiB", "GiB", "TiB"])
            }
            Self::Nanos(time) => scaled(f, *time as f64, 1000.0, &["ns", "us", "ms", "s"]),
            Self::Address(address) => write!(f, "{address:#x}"),
            Self::Share(share) => write!(f, "{:.1}%", 100.0 * share),
            Self::Real(real) => f.write_str(&significant(*real)),
        }
    }
}

fn scaled(f: &mut fmt::Formatter<'_>, value: f64, step: f64, units: &[&str]) -> fmt::Result {
    let power =
        (1..units.len()).take_while(|&power| value.abs() >= step.powi(power as i32)).count();
    write!(f, "{} {}", significant(value / step.powi(power as i32)), units[power])
}

/// At least three significant digits, and none after the point of a whole number.
fn significant(value: f64) -> String {
    let decimals = (2.0 - value.abs().log10().floor()).clamp(0.0, 9.0) as usize;
    format!("{value:.*}", if value.fract() == 0.0 { 0 } else { decimals })
}

impl Serialize for Cell {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::None => out.serialize_none(),
            Self::Text(_) | Self::Address(_) => out.collect_str(self),
            Self::Id(n) | Self::Count(n) | Self::Bytes(n) => out.serialize_u64(*n),
            Self::Signed(n) | Self::Nanos(n) => out.serialize_i64(*n),
            Self::Share(n) | Self::Real(n) => out.serialize_f64(*n),
        }
    }
}

impl Serialize for Table {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        struct Row<'a>(&'a Table, usize);
        impl Serialize for Row<'_> {
            fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
                let Self(table, index) = *self;
                let further = table.for_scripts.iter().map(|(key, cells)| (key, &cells[index]));
                out.collect_map(table.columns.iter().zip(&table.rows[index]).chain(further))
            }
        }
        out.collect_seq((0..self.rows.len()).map(|index| Row(self, index)))
    }
}

impl Serialize for Findings {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let mut map = out.serialize_map(None)?;
        self.figures.iter().try_for_each(|(key, cell)| map.serialize_entry(key, cell))?;
        if let Some(UnsureShare { key, part, whole }) = self.unsure {
            map.serialize_entry("by", &key.to_string())?;
            map.serialize_entry("unsure_share", &Cell::share(part, whole))?;
        }
        map.serialize_entry("summary", &self.summary)?;
        map.serialize_entry("notes", &self.notes)?;
        self.tables.iter().try_for_each(|table| map.serialize_entry(table.key, table))?;
        map.end()
    }
}
