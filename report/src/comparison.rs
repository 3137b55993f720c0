//! The page of two sets of runs.

use hmtt_analysis::compare::Comparison;
use serde_json::json;

use crate::page::assemble;
use crate::text::{LONGEST_NAME, clip};

const MOST_VALUES: usize = 50_000;

pub struct Compared<'a> {
    pub comparison: &'a Comparison,
    /// What its numbers are.
    pub measure: &'a str,
    /// As the user named the two sets.
    pub sets: [String; 2],
    /// What the terminal says below its table.
    pub notes: &'a [String],
}

pub fn comparison_page(Compared { comparison, measure, sets, notes }: Compared) -> String {
    let mut result = json!(comparison);
    let rows = result["rows"].as_array_mut().expect("a comparison has a list of rows");
    rows.truncate(MOST_VALUES / (comparison.before.runs + comparison.after.runs + 20));
    for (row, original) in rows.iter_mut().zip(&comparison.rows) {
        row["name"] = clip(&original.name, LONGEST_NAME).into();
    }
    let shown = format!("{} of {} rows", rows.len(), comparison.rows.len());
    let [before, after] = sets.map(|name| clip(&name, LONGEST_NAME));
    let notes = Vec::from_iter(notes.iter().map(|note| clip(note, 4 * LONGEST_NAME)));
    assemble(&json!({
        "title": format!("{before}, and then {after}"),
        "facts": [measure, shown],
        "comparison": {"metric": measure, "sets": [before, after], "notes": notes, "result": result},
    }))
}
