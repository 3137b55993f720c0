//! What the three comparisons share.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::bench::Bench;
use crate::shell;

pub fn build(bench: &Bench, source: &str, flags: &[&str]) -> Result<PathBuf> {
    let library = shell::release_folder()?.join("libhmtt_api.a");
    bench.compile(source, &[flags, &["-Ihmtt-api/include", &library.to_string_lossy()]].concat())
}

pub fn number(value: &serde_json::Value) -> Result<f64> {
    value.as_f64().context("an answer lacks a figure")
}

/// In nanoseconds.
pub fn region_time(bench: &Bench, capture: &Path, region: &str) -> Result<f64> {
    let answer = shell::output(
        bench.hmtt().env("HMTT_LOG", "error").args(["counters", "--json"]).arg(capture),
    )?;
    number(&serde_json::from_str::<serde_json::Value>(&answer)?["regions"][region]["time_ns"])
}

pub fn percent_off(found: f64, expected: f64) -> f64 {
    100.0 * (found / expected - 1.0)
}
