//! `--fail-above`: whether a build may pass.

use anyhow::{Context, Result, bail, ensure};
use hmtt_analysis::compare::{Comparison, Row, Run};
use serde::Serialize;

use crate::input;
use crate::setting::Setting;
use crate::terminal::count;

/// Not that of an error, which is 1.
pub const FAILED: u8 = 3;
const MOST_ROWS: usize = 10;

#[derive(Serialize)]
pub struct Gate {
    limit: f64,
    /// Of the total. `None` if it was 0.
    change: Option<f64>,
    pub passed: bool,
    /// The rows that have grown by more than the limit, the largest growth first.
    grown: Vec<String>,
}

/// `5%` or `5`.
pub fn limit(text: &str) -> Result<f64> {
    let percent = text.trim().strip_suffix('%');
    let number: f64 = percent
        .unwrap_or(text)
        .trim()
        .parse()
        .context("a limit is written as 5%, with a point for decimals")?;
    ensure!(number.is_finite() && number >= 0.0, "a limit is 0% or more");
    ensure!(
        percent.is_some() || number == 0.0 || number >= 1.0,
        "write {number}% or {}%, whichever you mean",
        (number * 100.0) as f32
    );
    Ok(number / 100.0)
}

/// Refuses a run whose count says nothing about the program's change from the first.
pub fn admit(run: &Run, setting: &Setting, first: &Setting) -> Result<()> {
    if let Some(flaw) = input::incompleteness(&run.trust) {
        bail!("{flaw}, so its counts are too low for a gate");
    }
    ensure!(run.total > 0.0, "it has nothing to count, so a gate could never fail");
    if let Some([own, first]) = setting.difference(first) {
        let hint = if own == first { " with other figures" } else { "" };
        bail!("it has {own}, and the baseline has {first}{hint}: make both alike");
    }
    Ok(())
}

impl Gate {
    pub fn of(comparison: &Comparison, limit: f64) -> Self {
        let has_grown = |row: &Row| row.difference.value > limit * row.before.value;
        let total = &comparison.total;
        // A row of a few accesses can double by chance.
        let grown = comparison
            .rows
            .iter()
            .filter(|row| has_grown(row) && row.difference.value >= total.before.value / 1000.0);
        Self {
            limit,
            change: Some(total.difference.value / total.before.value).filter(|it| it.is_finite()),
            passed: !has_grown(total),
            grown: grown.map(|row| row.name.clone()).collect(),
        }
    }

    pub fn sentences(&self, comparison: &Comparison, measure: &str) -> Vec<String> {
        let (change, limit) =
            (100.0 * self.change.unwrap_or(f64::INFINITY), (100.0 * self.limit) as f32);
        if self.passed {
            return vec![format!(
                "Passed: the total of {measure} has changed by {change:+.2}%, and may grow by {limit}%."
            )];
        }
        let grown = comparison
            .rows
            .iter()
            .filter(|row| self.grown.contains(&row.name))
            .take(MOST_ROWS)
            .map(|row| {
                let [before, after] =
                    [row.before.value, row.after.value].map(|it| count(it.round() as u64));
                format!("  {} has grown from {before} to {after}.", row.name)
            });
        let verdict = format!(
            "Failed: the total of {measure} has grown by {change:.2}%, and may grow by {limit}%."
        );
        [verdict].into_iter().chain(grown).collect()
    }
}
