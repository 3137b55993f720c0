//! The HTML report: one file that opens offline.
//!
//! A trace of any length is boiled down to a summary of bounded size, which the page's script
//! draws. The summary travels as gzipped JSON in base64, so users' text never meets the markup.

mod findings;
mod holders;
mod panels;
mod spans;
mod strides;
mod summary;
mod tally;
mod trust;

use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::write::GzEncoder;
use hmtt_analysis::compare::Comparison;
use hmtt_annotate::Trace;
use hmtt_files::Output;
use serde_json::{Value, json};

use crate::terminal;
use summary::Summary;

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

pub fn write_report(trace: &mut Trace, capture: &Path, file: Output) -> anyhow::Result<()> {
    let bar = terminal::progress("Drawing", Some(1));
    let shown = bar.downgrade();
    trace.on_progress(Arc::new(move |more, blocks| {
        if let Some(bar) = shown.upgrade() {
            bar.set_length(Summary::PASSES * blocks);
            bar.inc(more);
        }
    }));
    let summary = Summary::of(trace)?;
    let title = capture.file_name().unwrap_or(capture.as_os_str()).to_string_lossy();
    let mut page = String::new();
    for coarsening in 0..=MOST_COARSENING {
        let trace = summary.to_json(coarsening);
        page = assemble(&json!({"title": title, "facts": summary.facts(), "trace": trace}))?;
        if page.len() <= LARGEST_PAGE {
            break;
        }
    }
    drop(bar);
    save(&page, file)
}

/// `measure` says what the comparison's numbers are.
pub fn write_comparison(
    comparison: &Comparison,
    measure: &str,
    file: Output,
) -> anyhow::Result<()> {
    let mut result = serde_json::to_value(comparison)?;
    let rows = result["rows"].as_array_mut().expect("a comparison has a list of rows");
    rows.truncate(MOST_COMPARED_VALUES / (comparison.before.runs + comparison.after.runs + 20));
    for (row, original) in rows.iter_mut().zip(&comparison.rows) {
        row["name"] = clip(&original.name, summary::LONGEST_NAME).into();
    }
    let shown = format!("{} of {} rows", rows.len(), comparison.rows.len());
    let comparison = json!({"metric": measure, "result": result});
    let data =
        json!({"title": "Before and after", "facts": [measure, shown], "comparison": comparison});
    save(&assemble(&data)?, file)
}

fn save(page: &str, file: Output) -> anyhow::Result<()> {
    let path = file.path().to_owned();
    file.holding(page)?.publish()?;
    log::info!("wrote {}", path.display());
    Ok(())
}

fn assemble(data: &Value) -> anyhow::Result<String> {
    let mut packed = GzEncoder::new(Vec::new(), Compression::default());
    packed.write_all(&serde_json::to_vec(data)?)?;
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
        ("{{data}}", BASE64_STANDARD.encode(packed.finish()?)),
    ];
    let template = include_str!("page.html").to_owned();
    Ok(parts.iter().fold(template, |page, (place, part)| page.replacen(place, part, 1)))
}

/// At most `most` characters of `text`, with the controls spelled out.
fn clip(text: &str, most: usize) -> String {
    match text.char_indices().nth(most) {
        Some((end, _)) => terminal::printable(&text[..end]) + "…",
        None => terminal::printable(text),
    }
}
