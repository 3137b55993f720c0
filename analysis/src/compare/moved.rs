//! Follows allocation sites across an edit that moved them.
//!
//! A function that has as many sites after as before has the same ones, in the same order. The
//! row's name shows both places, so the reader can tell if an edit also swapped them.

use std::collections::{BTreeMap, BTreeSet};

use hmtt_annotate::Catalogue;
use hmtt_protocol::event::StackFrame;

use super::Run;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Site {
    function: String,
    /// The line, or else the offset in the binary.
    position: u64,
    /// Of its row, such as `main (walk.c:31)`.
    name: String,
}

impl Site {
    pub fn of(frame: &StackFrame) -> Option<Self> {
        let position = frame.source.as_ref().map_or(frame.file_offset, |(_, line)| (*line).into());
        Some(Self {
            function: frame.function.clone()?,
            position,
            name: Catalogue::frame_name(frame),
        })
    }

    fn place(&self) -> &str {
        &self.name[self.function.len() + " (".len()..self.name.len() - ")".len()]
    }
}

/// Gives the rows of a site that moved one name in both sets: `main (walk.c:31 → 34)`.
pub fn follow(before: &mut [Run], after: &mut [Run]) {
    let (earlier, later) = (by_function(before), by_function(after));
    let (mut old_names, mut new_names) = (BTreeMap::new(), BTreeMap::new());
    for (function, earlier) in &earlier {
        let Some(later) = later.get(function).filter(|later| later.len() == earlier.len()) else {
            continue;
        };
        for (old, new) in earlier.iter().zip(later).filter(|(old, new)| old.name != new.name) {
            let (from, to) = (old.place(), new.place());
            let file = from.rfind([':', '+']).map_or("", |end| &from[..=end]);
            let joint = format!("{function} ({from} → {})", to.strip_prefix(file).unwrap_or(to));
            old_names.insert(old.name.clone(), joint.clone());
            new_names.insert(new.name.clone(), joint);
        }
    }
    rename(before, &old_names);
    rename(after, &new_names);
}

fn by_function(runs: &[Run]) -> BTreeMap<String, BTreeSet<Site>> {
    let mut functions: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
    for site in runs.iter().flat_map(|run| &run.sites) {
        functions.entry(site.function.clone()).or_default().insert(site.clone());
    }
    functions
}

fn rename(runs: &mut [Run], names: &BTreeMap<String, String>) {
    for run in runs {
        let rows = std::mem::take(&mut run.rows).into_iter();
        run.rows =
            rows.map(|(name, value)| (names.get(&name).cloned().unwrap_or(name), value)).collect();
    }
}
