//! Puts data, script and style together.

use std::io::Write;

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::write::GzEncoder;
use hmtt_analysis::Error;
use hmtt_analysis::compare::Comparison;
use hmtt_annotate::Trace;
use serde_json::{Value, json};

use crate::findings;
use crate::summary::{self, Summary};
use crate::text::clip;

/// How often [`trace_page`] goes through the trace.
pub const PASSES: u64 = Summary::PASSES;
const LARGEST_PAGE: usize = 5_000_000;
/// Each step halves the samples, the cells, and the length of names and stacks.
const MOST_COARSENING: u32 = 8;
const MOST_COMPARED_VALUES: usize = 50_000;

macro_rules! modules {
    ($($name:literal)*) => { [$(($name, include_str!(concat!("script/", $name)))),*] };
}

const MODULES: [(&str, &str); 15] = modules![
    "addresses.js" "bandwidth.js" "comparison.js" "flame.js" "format.js" "graph.js" "grid.js"
    "heatmap.js" "main.js" "opening.js" "panels.js" "table.js" "trace.js" "traffic.js" "widgets.js"
];

pub fn trace_page(trace: &Trace, title: &str) -> Result<String, Error> {
    let summary = Summary::of(trace)?;
    let findings = findings::of(&summary);
    let mut page = String::new();
    for coarsening in 0..=MOST_COARSENING {
        let mut trace = summary.to_json(coarsening);
        trace["findings"] = json!(findings);
        page = assemble(&json!({"title": title, "facts": summary.facts(), "trace": trace}));
        if page.len() <= LARGEST_PAGE {
            break;
        }
    }
    Ok(page)
}

/// `measure` says what the comparison's numbers are.
pub fn comparison_page(comparison: &Comparison, measure: &str) -> String {
    let mut result = json!(comparison);
    let rows = result["rows"].as_array_mut().expect("a comparison has a list of rows");
    rows.truncate(MOST_COMPARED_VALUES / (comparison.before.runs + comparison.after.runs + 20));
    for (row, original) in rows.iter_mut().zip(&comparison.rows) {
        row["name"] = clip(&original.name, summary::LONGEST_NAME).into();
    }
    let shown = format!("{} of {} rows", rows.len(), comparison.rows.len());
    let comparison = json!({"metric": measure, "result": result});
    let data =
        json!({"title": "Before and after", "facts": [measure, shown], "comparison": comparison});
    assemble(&data)
}

fn assemble(data: &Value) -> String {
    let mut packer = GzEncoder::new(Vec::new(), Compression::default());
    let packed = packer.write_all(data.to_string().as_bytes()).and_then(|()| packer.finish());
    let packed = packed.expect("memory takes every write");
    let url = |script| {
        format!("data:text/javascript;charset=utf-8;base64,{}", BASE64_STANDARD.encode(script))
    };
    let imports: Value = MODULES.into_iter().map(|(name, script)| (name, url(script))).collect();
    let parts = [
        ("{{version}}", env!("CARGO_PKG_VERSION").to_owned()),
        ("{{style}}", include_str!("page.css").into()),
        (
            "{{licences}}",
            include_str!("vendor/d3.LICENSE").replace('&', "&amp;").replace('<', "&lt;"),
        ),
        ("{{imports}}", json!({"imports": imports}).to_string()),
        ("{{d3}}", url(include_str!("vendor/d3.min.js"))),
        ("{{data}}", BASE64_STANDARD.encode(packed)),
    ];
    let template = include_str!("page.html").to_owned();
    parts.iter().fold(template, |page, (place, part)| page.replacen(place, part, 1))
}
