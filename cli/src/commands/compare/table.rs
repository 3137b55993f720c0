//! A comparison on the terminal.

use hmtt_analysis::compare::{Comparison, Estimate, Row, Set, Verdict};
use hmtt_vm::Hardware;

use crate::terminal;

pub fn print(comparison: &Comparison, measure: &str) -> std::io::Result<()> {
    let rows = Vec::from_iter([&comparison.total].into_iter().chain(&comparison.rows).map(cells));
    let header = [measure, "before", "after", "change", "interval", "p", "verdict"];
    let columns = if comparison.exact { 4 } else { header.len() };
    terminal::print_table(
        &header[..columns],
        &Vec::from_iter(rows.iter().map(|row| row[..columns].into())),
    )?;
    terminal::print_line("")
}

/// What stands below the table.
pub fn notes(comparison: &Comparison, machines: &[Hardware]) -> Vec<String> {
    let runs = |set: &Set| match set.warmup {
        0 => set.runs.to_string(),
        warmup => format!("{} ({warmup} more dropped as warm-up)", set.runs),
    };
    let method = match comparison.exact {
        true => {
            "They are deterministic: a repeat in the same saved guest gives the same counts.".into()
        }
        false => format!(
            "Intervals are at {}%; the rows' p is corrected for their number.",
            (comparison.confidence * 100.0) as f32
        ),
    };
    let mut notes = vec![format!(
        "Runs: {} before, {} after. {method}",
        runs(&comparison.before),
        runs(&comparison.after)
    )];
    if machines.iter().any(|machine| machine.spec().is_none()) {
        notes.push(
            "The cache and time are the virtual card's model, in which a miss takes no time."
                .into(),
        );
    } else if !machines.is_empty() {
        notes.push("The caches and time are the virtual card's model.".into());
    }
    if [&comparison.total]
        .into_iter()
        .chain(&comparison.rows)
        .any(|row| row.verdict == Verdict::TooFewRuns)
    {
        let or_one =
            if machines.is_empty() { "" } else { " One run each is enough with --deterministic." };
        notes.push(format!(
            "To test every row, make both sets with --repeat {} or more.{or_one}",
            comparison.runs_needed
        ));
    }
    notes
}

fn cells(row: &Row) -> Vec<String> {
    let whole = |value: f64| terminal::count(value.abs().round() as u64);
    let mean = |mean: &Estimate| match mean.interval {
        Some([_, high]) => format!("{} ± {}", whole(mean.value), whole(high - mean.value)),
        None => whole(mean.value),
    };
    let change = |by: f64| {
        if row.before.value > 0.0 {
            format!("{:+.2}%", 100.0 * by / row.before.value)
        } else {
            format!("{by:+.0}")
        }
    };
    let range = |[low, high]: [f64; 2]| format!("{} to {}", change(low), change(high));
    vec![
        row.name.clone(),
        mean(&row.before),
        mean(&row.after),
        change(row.difference.value),
        row.difference.interval.map_or("-".into(), range),
        if row.p_corrected < 1e-3 {
            format!("{:.0e}", row.p_corrected)
        } else {
            format!("{:.3}", row.p_corrected)
        },
        <&str>::from(row.verdict).into(),
    ]
}
