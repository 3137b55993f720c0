//! Python, Java and node: their own lines in reports, and the Python package.

mod compiled;
mod java;
mod package;
mod python;

use serde_json::Value;

use crate::support::{Capture, Case, line_of};

pub fn cases() -> Vec<Case> {
    [compiled::cases(), java::cases(), package::cases(), python::cases()]
        .into_iter()
        .flatten()
        .collect()
}

/// The names and reads of a report's rows, the most read first.
fn by_reads(capture: &Capture, words: &str) -> Vec<(String, f64)> {
    let row = |it: &Value| (it["name"].as_str().unwrap().to_owned(), it["reads"].as_f64().unwrap());
    let mut rows = Vec::from_iter(capture.ask(words)["rows"].as_array().unwrap().iter().map(row));
    rows.sort_by(|a, b| b.1.total_cmp(&a.1));
    rows
}
