//! `hmtt counters`

use std::process::ExitCode;

use hmtt_analysis::counters::{Count, Counters, Figures};

use crate::input::Input;
use crate::terminal::{self, count};

/// Show each region's time, and the counters recorded with --counters
#[derive(clap::Args)]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    input: Input,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let trace = args.input.open()?;
    anyhow::ensure!(
        !trace.filter().has_objects(),
        "time and counters belong to no object: leave out --site and --object"
    );
    let counters = Counters::of(&trace)?;
    anyhow::ensure!(
        !counters.regions.is_empty(),
        "no whole region was recorded: mark regions in the program with hmtt_region_begin and \
         hmtt_region_end, and record it with --counters LIST"
    );
    if counters.names().is_empty() && counters.missing.is_empty() {
        log::warn!("the capture has no counters: record them with --counters LIST");
    }
    if args.json {
        terminal::print_json(&counters)?;
    } else {
        print(&counters)?;
    }
    Ok(ExitCode::SUCCESS)
}

fn print(counters: &Counters) -> std::io::Result<()> {
    let names = counters.names();
    let row = |(name, figures): (&String, &Figures)| {
        let time = terminal::milliseconds(figures.time_ns);
        let counts = names.iter().map(|name| cell(figures.counters.get(*name), figures.entries));
        [name.clone(), count(figures.entries), time].into_iter().chain(counts).collect()
    };
    let mut regions: Vec<_> = counters.regions.iter().collect();
    regions.sort_by_key(|(_, figures)| std::cmp::Reverse(figures.time_ns));
    let header: Vec<_> =
        ["region", "entries", "time"].into_iter().chain(names.iter().copied()).collect();
    terminal::print_table(&header, &regions.into_iter().map(row).collect::<Vec<_>>())?;
    for name in &counters.missing {
        terminal::print_line(&format!(
            "{name} is missing: the machine has no PMU that counts it, or perf_event_paranoid forbids it."
        ))?;
    }
    if counters.incomplete > 0 {
        let left_out = count(counters.incomplete);
        terminal::print_line(&format!(
            "Entries left out because they were not recorded whole: {left_out}."
        ))?;
    }
    Ok(())
}

fn cell(counted: Option<&Count>, of: u64) -> String {
    let Some(&Count { value: Some(value), share_counted, entries, .. }) = counted else {
        return "not counted".into();
    };
    let (value, percent) = (count(value.round() as u64), (100.0 * share_counted).floor());
    let part =
        if entries < of { format!(", in {} entries", count(entries)) } else { String::new() };
    format!("{value} ({percent:.0}% counted{part})")
}
