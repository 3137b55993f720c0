//! What was measured in one run.

use std::collections::BTreeMap;

use hmtt_annotate::{Catalogue, Trust};
use hmtt_protocol::event::StackFrame;

#[derive(Clone, Debug, Default)]
pub struct Run {
    /// Less than the sum of the rows where they overlap, as nested regions do.
    pub total: f64,
    /// A row that a run lacks is zero there.
    pub rows: BTreeMap<String, f64>,
    /// For traffic: how much of the total is in rows that stand for several answers, or for none.
    pub unsure: Option<u64>,
    pub trust: Trust,
    /// Another run of the same program would have the same figures.
    pub is_exact: bool,
    /// Every allocation site, with or without a row.
    pub(super) sites: Vec<Site>,
}

/// Adds up rows of one name.
impl FromIterator<(String, f64)> for Run {
    fn from_iter<I: IntoIterator<Item = (String, f64)>>(rows: I) -> Self {
        let mut run = Self::default();
        for (name, value) in rows {
            run.total += value;
            *run.rows.entry(name).or_default() += value;
        }
        run
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Site {
    pub function: String,
    /// The line, or else the offset in the binary.
    position: u64,
    /// Of its row, such as `main (walk.c:31)`.
    pub name: String,
}

impl Site {
    pub fn of(frame: &StackFrame) -> Option<Self> {
        let position = frame.source.as_ref().map_or(frame.file_offset, |(_, line)| (*line).into());
        Some(Self {
            function: frame.function.clone().filter(|_| !Catalogue::is_title(frame))?,
            position,
            name: Catalogue::frame_name(frame),
        })
    }

    /// Of a row such as `main (walk.c:31)` or `main (walk+0x11a9)`.
    pub fn named(name: &str) -> Option<Self> {
        let (function, place) = name.strip_suffix(')')?.rsplit_once(" (")?;
        let line = place.rsplit_once(':').and_then(|(_, line)| line.parse().ok());
        let position =
            line.or_else(|| u64::from_str_radix(place.rsplit_once("+0x")?.1, 16).ok())?;
        Some(Self { function: function.into(), position, name: name.into() })
    }

    /// With the sign that follows it.
    pub fn file(&self) -> &str {
        let place = self.place();
        place.rfind([':', '+']).map_or("", |end| &place[..=end])
    }

    pub fn place(&self) -> &str {
        &self.name[self.function.len() + " (".len()..self.name.len() - ")".len()]
    }
}
