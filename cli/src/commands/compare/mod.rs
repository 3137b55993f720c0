//! `hmtt compare`

mod gate;
mod runs;
mod saved;
mod table;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, ensure};
use hmtt_analysis::compare::{self, Metric, Options};
use hmtt_annotate::{Key, Keys};
use hmtt_files::Output;
use hmtt_report::Compared;

use self::gate::Gate;
use self::runs::Measurer;
use crate::input::{self, Selection};
use crate::{findings, terminal};

/// Compare two sets of runs: did anything change, or is that noise?
#[derive(clap::Args)]
pub struct Args {
    /// The runs before the change: captures, the directory that --repeat made, or what
    /// `hmtt report --json` has printed
    #[arg(required = true, value_name = "A")]
    before: Vec<PathBuf>,
    /// The runs after it
    #[arg(long = "with", required = true, num_args = 1.., value_name = "B")]
    after: Vec<PathBuf>,
    /// The rows, as for `hmtt report` [default: process; site with --fail-above; a saved report's own]
    #[arg(long, value_name = "KEY")]
    by: Option<Keys>,
    /// accesses, reads, writes, stall, time, energy or a counter's name [default: accesses; time without
    /// a bus trace]
    #[arg(long)]
    metric: Option<Metric>,
    /// Exit with 3 if the total has grown by more than this, such as 5%, and name the rows that grew
    #[arg(long, value_name = "SHARE", value_parser = gate::limit)]
    fail_above: Option<f64>,
    /// Of the intervals and the tests
    #[arg(long, value_name = "SHARE", default_value = "95%", value_parser = confidence)]
    confidence: f64,
    /// Rows with a smaller share of the whole are tested as one
    #[arg(long, value_name = "SHARE", default_value = "1%", value_parser = share)]
    min_share: f64,
    /// Drop this many runs from the start of each set [default: those that stand apart]
    #[arg(long, value_name = "N")]
    warmup: Option<usize>,
    /// Print JSON, with each run's values
    #[arg(long)]
    json: bool,
    /// Also write the comparison as a page that opens offline
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    #[command(flatten)]
    selection: Selection,
}

/// `95%`, `95` or `0.95`.
fn share(text: &str) -> anyhow::Result<f64> {
    const EXPECTED: &str = "a share is written as 95% or 0.95, with a point for decimals";
    let percent = text.trim().strip_suffix('%');
    let number: f64 = percent.unwrap_or(text).trim().parse().context(EXPECTED)?;
    let share = if percent.is_some() || number >= 1.0 { number / 100.0 } else { number };
    ensure!((0.0..1.0).contains(&share), "a share is at least 0% and below 100%");
    Ok(share)
}

fn confidence(text: &str) -> anyhow::Result<f64> {
    let confidence = share(text)?;
    ensure!(confidence >= 0.5, "a confidence is 50% or more: for a 5% level of error, give 95%");
    Ok(confidence)
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let runs = args.before.iter().chain(&args.after).flat_map(|path| hmtt_capture::set::runs(path));
    let inputs: Vec<_> = runs.flat_map(|run| args.selection.files(&run)).collect();
    let page = args.html.as_ref().map(|path| Output::replace(path, &inputs)).transpose()?;
    let mut measurer =
        Measurer::new(&args.selection, args.metric.clone(), args.by, args.fail_above.is_some());
    let (before, after) = (measurer.measure(&args.before)?, measurer.measure(&args.after)?);
    let metric = measurer.metric.expect("each set has a run");
    let runs = || before.iter().chain(&after);
    let unsure: Option<u64> = runs().map(|run| run.unsure).sum();
    let whole = runs().map(|run| run.total as u64).sum();
    let Args { confidence, min_share, warmup, .. } = args;
    let goes_by_names = args.fail_above.is_some() || measurer.has_saved_report;
    let comparison =
        &compare::compare(before, after, Options { confidence, min_share, warmup, goes_by_names })?;
    let (gate, measure) =
        (args.fail_above.map(|limit| Gate::of(comparison, limit)), &title(&metric));
    let verdict = gate.as_ref().map(|gate| gate.sentences(comparison, measure)).unwrap_or_default();
    let notes = table::notes(comparison, &measurer.machines);
    if let Some(file) = page {
        let tracer = metric.is_traffic().then(|| "The tracer's own accesses are left out.".into());
        let notes = &Vec::from_iter(verdict.iter().chain(&notes).cloned().chain(tracer));
        let sets = [&args.before, &args.after]
            .map(|set| Vec::from_iter(set.iter().map(|it| it.to_string_lossy())).join(" "));
        findings::save_page(
            &hmtt_report::comparison_page(Compared { comparison, measure, sets, notes }),
            file,
        )?;
    }
    let print = || {
        if args.json {
            let mut json = serde_json::to_value(comparison)?;
            json["metric"] = metric.to_string().into();
            json["same_machine"] = (measurer.machines.len() < 2).into();
            json["unsure_share"] = unsure.map(|part| part as f64 / whole as f64).into();
            json["gate"] = serde_json::to_value(&gate)?;
            return terminal::print_json(&json);
        }
        table::print(comparison, measure)?;
        notes.iter().try_for_each(|note| terminal::print_line(note))?;
        let keys = measurer.keys.unwrap_or(Key::Process.into());
        unsure.map_or(Ok(()), |part| input::print_unsure(keys, part, whole))?;
        verdict.iter().try_for_each(|line| terminal::print_line(line))
    };
    // A reader that has closed the pipe must not turn a failure into a success.
    match (print(), gate.is_none_or(|gate| gate.passed)) {
        (_, false) => Ok(ExitCode::from(gate::FAILED)),
        (printed, true) => Ok(printed.map(|()| ExitCode::SUCCESS)?),
    }
}

fn title(metric: &Metric) -> String {
    match metric {
        Metric::Time => "time in ns".into(),
        Metric::Stall => "stall in ns".into(),
        Metric::Energy => "energy in µJ".into(),
        other => other.to_string(),
    }
}
