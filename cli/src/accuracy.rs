//! The score against the truth, as `hmtt info` shows it.

use std::io;

use hmtt_score::{Accuracy, ByFrame, Counts};

use crate::terminal;

pub fn print(accuracy: &Accuracy) -> io::Result<()> {
    let parts = [parts("reads", &accuracy.reads), parts("writes", &accuracy.writes)].concat();
    let parts = parts.into_iter().chain([("dma", &accuracy.dma)]);
    let rows = parts.filter(|(_, counts)| counts.checked > 0).map(|(name, it)| row(name, it));
    let header = ["against the truth", "checked", "right", "ambiguous", "wrong", "unknown"];
    terminal::print_table(&header, &rows.collect::<Vec<_>>())?;
    if accuracy.without_truth > 0 {
        let count = terminal::count(accuracy.without_truth);
        terminal::print_line(&format!(
            "Not scored: the last {count} accesses, which have no truth"
        ))?;
    }
    Ok(())
}

fn parts<'a>(name: &'a str, by_frame: &'a ByFrame) -> [(&'a str, &'a Counts); 4] {
    let ByFrame { all, private, shared, reused } = by_frame;
    [(name, all), ("  private", private), ("  shared", shared), ("  just reused", reused)]
}

fn row(name: &str, counts: &Counts) -> Vec<String> {
    let share = |count| format!("{:.4}%", 100.0 * count as f64 / counts.checked as f64);
    let shares = [counts.right, counts.ambiguous, counts.wrong, counts.unknown].map(share);
    [name.into(), terminal::count(counts.checked)].into_iter().chain(shares).collect()
}
