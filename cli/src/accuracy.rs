//! The score against the truth, as `hmtt info` shows it.

use std::io;

use hmtt_score::{Accuracy, ByFrame, Counts, Table};

use crate::terminal;

pub fn print(accuracy: &Accuracy) -> io::Result<()> {
    let Accuracy { all, objects, .. } = accuracy;
    let scores = [
        ("owners of all accesses", &all.counts),
        ("  reads", &all.reads),
        ("    of processes' memory", &all.reads_of_processes),
        ("    of unshared frames", &all.reads_of_unshared_frames),
        ("  writes", &all.writes),
        ("actors of all accesses", &accuracy.actors),
        ("threads of reads", &accuracy.threads),
        ("objects of reads", &objects.counts),
        ("  that fill a line", &objects.filling_a_line),
        ("sites of reads", &accuracy.sites),
    ];
    let own =
        [parts("programs' reads", &accuracy.reads), parts("programs' writes", &accuracy.writes)];
    let scores = scores.into_iter().chain(own.concat()).chain([("dma", &accuracy.dma)]);
    let rows = scores.filter(|(_, counts)| counts.checked > 0).map(|(name, it)| row(name, it));
    let header =
        ["against the truth", "checked", "right", "ambiguous", "wrong", "unknown", "unjudged"];
    terminal::print_table(&header, &rows.collect::<Vec<_>>())?;
    if let Some(mean) = accuracy.mean_candidates {
        terminal::print_line(&format!("An ambiguous owner has {mean:.2} candidates on average"))?;
    }
    print_table(&accuracy.table)?;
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
    let share = |count| match 100.0 * count as f64 / counts.checked as f64 {
        // Rounding must not make one look like none.
        percent if count > 0 && percent < 0.0001 => "<0.0001%".into(),
        percent => format!("{percent:.4}%"),
    };
    let shares = [counts.right, counts.ambiguous, counts.wrong, counts.unknown].map(share);
    let [checked, unjudged] = [counts.checked, counts.unjudged].map(terminal::count);
    [name.into(), checked].into_iter().chain(shares).chain([unjudged]).collect()
}

fn print_table(table: &Table) -> io::Result<()> {
    let words = |name: &str| name.replace('_', " ");
    let answers = Table::ANSWERS.map(words);
    let header =
        Vec::from_iter(["truth, by answer"].into_iter().chain(answers.iter().map(|it| &**it)));
    let rows =
        Table::TRUTHS.into_iter().zip(table.0).filter(|(_, row)| row.iter().any(|it| *it > 0));
    let rows =
        rows.map(|(name, row)| [words(name)].into_iter().chain(row.map(terminal::count)).collect());
    terminal::print_line("")?;
    terminal::print_table(&header, &rows.collect::<Vec<_>>())
}
