//! `hmtt compare`

use std::collections::HashSet;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, ensure};
use hmtt_analysis::compare::{self, Comparison, Estimate, Metric, Options, Row, Run, Set, Verdict};
use hmtt_annotate::{Key, Keys};
use hmtt_files::Output;
use hmtt_vm::Hardware;

use crate::input::{self, Selection};
use crate::{hardware, html, terminal};

/// Compare two sets of runs: did anything change, or is that noise?
#[derive(clap::Args)]
pub struct Args {
    /// The runs before the change: captures, or the directory that --repeat made
    #[arg(required = true, value_name = "A")]
    before: Vec<PathBuf>,
    /// The runs after it
    #[arg(long = "with", required = true, num_args = 1.., value_name = "B")]
    after: Vec<PathBuf>,
    /// The rows, as for `hmtt report` [default: process]
    #[arg(long, value_name = "KEY")]
    by: Option<Keys>,
    /// accesses, reads, writes, stall, time, energy or a counter's name [default: accesses; time without
    /// a bus trace]
    #[arg(long)]
    metric: Option<Metric>,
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
    let mut metric = args.metric.clone();
    let mut machines = Vec::new();
    let before = measure(&args.before, &args, &mut metric, &mut machines)?;
    let after = measure(&args.after, &args, &mut metric, &mut machines)?;
    let metric = metric.expect("each set has a run");
    let runs = || before.iter().chain(&after);
    let unsure: Option<u64> = runs().map(|run| run.unsure).sum();
    let whole = runs().map(|run| run.total as u64).sum();
    let options =
        Options { confidence: args.confidence, min_share: args.min_share, warmup: args.warmup };
    let comparison = compare::compare(before, after, options)?;
    if let Some(file) = page {
        html::write_comparison(&comparison, &title(&metric), file)?;
    }
    if args.json {
        let mut json = serde_json::to_value(&comparison)?;
        json["metric"] = metric.to_string().into();
        json["same_machine"] = (machines.len() < 2).into();
        json["unsure_share"] = unsure.map(|part| part as f64 / whole as f64).into();
        terminal::print_json(&json)?;
    } else {
        print(&comparison, &metric, &machines)?;
        let key = args.by.unwrap_or(Key::Process.into());
        unsure.map_or(Ok(()), |part| input::print_unsure(key, part, whole))?;
    }
    Ok(ExitCode::SUCCESS)
}

/// The first run settles a metric that the user left open. `machines` gets each modelled one once.
fn measure(
    set: &[PathBuf],
    args: &Args,
    metric: &mut Option<Metric>,
    machines: &mut Vec<Hardware>,
) -> anyhow::Result<Vec<Run>> {
    let mut seen = HashSet::new();
    let measure = |path: PathBuf| {
        let trace = args.selection.open(&path)?;
        let shown = path.display();
        if !seen.insert(path.canonicalize()?) {
            log::warn!("{shown} is in its set twice, which makes the result look surer than it is");
        }
        let is_new = |own: &Hardware| machines.iter().all(|known| hardware::differ(known, own));
        if let Some(own) = hardware::of_capture(trace.manifest()).filter(is_new) {
            if let Some(first) = machines.first() {
                let [first, own] = [first, &own].map(hardware::name);
                log::warn!(
                    "the machines differ, which may pass for a difference in the program: {shown} ran on {own}, \
                     and the first run on {first}; `hmtt info` shows their figures"
                );
            }
            machines.push(own);
        }
        let metric =
            metric.get_or_insert(if trace.has_bus() { Metric::Accesses } else { Metric::Time });
        let run =
            metric.measure(&trace, args.by).with_context(|| format!("cannot compare {shown}"))?;
        if let Some(flaw) = input::incompleteness(&run.trust) {
            log::warn!("{shown} is incomplete, which may pass for a difference: {flaw}");
        }
        // Every run would say the same.
        if let Some(left_out) = input::left_out(&run.trust).filter(|_| seen.len() == 1) {
            log::warn!("{shown}: {left_out}");
        }
        Ok(run)
    };
    set.iter().flat_map(|path| hmtt_capture::set::runs(path)).map(measure).collect()
}

fn title(metric: &Metric) -> String {
    match metric {
        Metric::Time => "time in ns".into(),
        Metric::Stall => "stall in ns".into(),
        Metric::Energy => "energy in µJ".into(),
        other => other.to_string(),
    }
}

fn print(comparison: &Comparison, metric: &Metric, machines: &[Hardware]) -> std::io::Result<()> {
    let title = title(metric);
    let all = || [&comparison.total].into_iter().chain(&comparison.rows);
    let header = [&*title, "before", "after", "change", "interval", "p", "verdict"];
    terminal::print_table(&header, &all().map(cells).collect::<Vec<_>>())?;
    let runs = |set: &Set| match set.warmup {
        0 => set.runs.to_string(),
        warmup => format!("{} ({warmup} more dropped as warm-up)", set.runs),
    };
    terminal::print_line("")?;
    terminal::print_line(&format!(
        "Runs: {} before, {} after. Intervals are at {}%; the rows' p is corrected for their number.",
        runs(&comparison.before),
        runs(&comparison.after),
        (comparison.confidence * 100.0) as f32,
    ))?;
    if machines.iter().any(|machine| machine.spec().is_none()) {
        terminal::print_line(
            "The cache and time are the virtual card's model, in which a miss takes no time.",
        )?;
    } else if !machines.is_empty() {
        terminal::print_line("The caches and time are the virtual card's model.")?;
    }
    if all().any(|row| row.verdict == Verdict::TooFewRuns) {
        let needed = comparison.runs_needed;
        terminal::print_line(&format!(
            "To test every row, make both sets with --repeat {needed} or more."
        ))?;
    }
    Ok(())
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
