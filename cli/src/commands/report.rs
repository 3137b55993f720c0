//! `hmtt report`

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use hmtt_annotate::{Catalogue, Key, Report, Row};
use hmtt_files::Output;
use rayon::prelude::*;

use crate::html;
use crate::input::{self, Input};
use crate::terminal::{self, count, percent};

/// Show who causes the DRAM traffic
#[derive(clap::Args)]
pub struct Args {
    /// process, cgroup, thread, mapping, object, site, region, function, page or source
    #[arg(long, value_name = "KEY", default_value_t = Key::Process)]
    by: Key,
    /// Print every row, and the trust figures, as JSON
    #[arg(long)]
    json: bool,
    /// Also write a page of charts and findings, which opens offline
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// How many rows the table lists before it sums up the rest; 0 for all
    #[arg(long, value_name = "N", default_value_t = 40, conflicts_with = "json")]
    top: usize,
    #[command(flatten)]
    input: Input,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let page = args.html.map(|path| Output::replace(&path, &args.input.files())).transpose()?;
    let mut trace = args.input.open()?;
    if let Some(file) = page {
        html::write_report(&mut trace, &args.input.capture, file)?;
    }
    let report = input::with_progress(&mut trace, |trace| trace.report(args.by))?;
    if args.json {
        print_json(&report)?;
    } else {
        print_rows(&report, args.by, args.top, trace.catalogue())?;
        terminal::print_line("")?;
        input::print_unsure(args.by, report.unsure, report.trust.accesses)?;
        input::print_trust(&report.trust)?;
    }
    if !trace.has_bus() {
        log::warn!("the capture has no bus trace; `hmtt events` and `hmtt who` show what it holds");
    }
    Ok(ExitCode::SUCCESS)
}

/// A row to a line. There may be millions, so threads spell them out.
fn print_json(Report { rows, unsure, trust }: &Report) -> io::Result<()> {
    const PART: usize = 1 << 10;
    let spell = |rows: &[Row]| -> io::Result<Vec<u8>> {
        let mut text = Vec::with_capacity(rows.len() * 128);
        for row in rows {
            text.extend(b",\n    ");
            terminal::append_json(&mut text, row)?;
        }
        Ok(text)
    };
    let (mut out, mut commas_to_skip) = (io::stdout().lock(), 1);
    write!(out, "{{\n  \"rows\": [")?;
    for round in rows.chunks(64 * PART) {
        for text in round.par_chunks(PART).map(spell).collect::<io::Result<Vec<_>>>()? {
            out.write_all(&text[std::mem::take(&mut commas_to_skip)..])?;
        }
    }
    writeln!(
        out,
        "\n  ],\n  \"unsure\": {unsure},\n  \"trust\": {}\n}}",
        serde_json::to_string(trust)?
    )
}

fn print_rows(report: &Report, key: Key, top: usize, catalogue: &Catalogue) -> io::Result<()> {
    let cells = |reads: u64, writes: u64, owner: String, name: String| {
        let share = percent(reads + writes, report.trust.accesses);
        let owner = (key != Key::Cgroup).then_some(owner);
        [count(reads), count(writes), share].into_iter().chain(owner).chain([name]).collect()
    };
    let owner = |row: &Row| match catalogue.group_process(row.group).map(|id| catalogue.process(id))
    {
        Some(process) if key == Key::Process => process.pid.to_string(),
        Some(process) => format!("{} ({})", process.name, process.pid),
        None => String::new(),
    };
    let top = if top == 0 { usize::MAX } else { top };
    let (listed, rest) = report.rows.split_at(top.min(report.rows.len()));
    let row = |row: &Row| cells(row.reads, row.writes, owner(row), row.name.clone());
    let mut rows: Vec<Vec<String>> = listed.iter().map(row).collect();
    if !rest.is_empty() {
        let (reads, writes) =
            (rest.iter().map(|row| row.reads).sum(), rest.iter().map(|row| row.writes).sum());
        let name = format!("({} more; --top lists them)", count(rest.len() as u64));
        rows.push(cells(reads, writes, String::new(), name));
    }
    let owner = match key {
        Key::Process => Some("pid"),
        Key::Cgroup => None,
        _ => Some("process"),
    };
    let headers = ["reads", "writes", "share"].into_iter().chain(owner).chain([key.name()]);
    terminal::print_table(&headers.collect::<Vec<_>>(), &rows)
}
