//! The text around the source lines that have rows.

use std::collections::{BTreeMap, BTreeSet};

use hmtt_annotate::{Catalogue, Place};
use hmtt_symbols::SourceText;
use serde_json::{Value, json};

use crate::text::{LONGEST_NAME, clip};

const CONTEXT: u32 = 2;
const LONGEST_LINE: usize = 200;

/// By path. Each step of `coarsening` halves the length of a line.
pub fn files(places: impl Iterator<Item = Place>, catalogue: &Catalogue, coarsening: u32) -> Value {
    let mut wanted = BTreeMap::<String, (Option<i64>, BTreeSet<u32>)>::new();
    for (program, (path, line)) in places.filter_map(|place| Some((place.file, place.source?))) {
        let (built_ns, lines) = wanted.entry(path).or_default();
        *built_ns = built_ns.iter().copied().chain(catalogue.file(program).modified_ns).min();
        lines.extend(line.saturating_sub(CONTEXT).max(1)..=line.saturating_add(CONTEXT));
    }
    let file = |(path, (built_ns, numbers)): (String, (Option<i64>, BTreeSet<u32>))| {
        let text = SourceText::read(path.as_ref(), built_ns);
        let line = |number: u32| {
            Some((
                number.to_string(),
                clip(text.lines.get(number as usize - 1)?, LONGEST_LINE >> coarsening),
            ))
        };
        let lines = Value::from_iter(numbers.into_iter().filter_map(line));
        (clip(&path, 4 * LONGEST_NAME), json!({"flaw": text.flaw, "lines": lines}))
    };
    wanted.into_iter().map(file).collect()
}

/// The key of its file among the [`files`], and its line.
pub fn position(place: Place) -> Option<Value> {
    place.source.map(|(path, line)| json!({"file": clip(&path, 4 * LONGEST_NAME), "line": line}))
}
