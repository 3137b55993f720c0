//! `hmtt export`

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use hmtt_capture::classic::parse_cycle_ns;
use hmtt_export::{Columns, FORMATS, Format, Options};
use hmtt_protocol::{Cycles, quantity};

use crate::input::Input;
use crate::terminal::{self, count};

/// Write the annotated accesses in another tool's format
#[derive(clap::Args)]
pub struct Args {
    #[arg(long, value_name = "FORMAT", help = one_of("One of", FORMATS.iter().map(|format| format.name)))]
    format: Format,
    /// The file to write [default for text formats: standard output]
    #[arg(short, long, value_name = "PATH")]
    output: Option<PathBuf>,
    #[arg(long, value_name = "LIST", help = one_of("For csv and parquet, some of", Columns::default().names()))]
    columns: Option<Columns>,
    /// For perfetto, the time that a point of a bandwidth curve covers [default: by the length]
    #[arg(long, value_name = "TIME", value_parser = interval)]
    interval: Option<Duration>,
    /// For dramsim3, the simulator's clock period, such as 0.625ns [default: the bus cycle]
    #[arg(long, value_name = "NS", value_parser = parse_cycle_ns)]
    tck: Option<f64>,
    #[command(flatten)]
    input: Input,
}

fn one_of<'a>(lead: &str, names: impl IntoIterator<Item = &'a str>) -> String {
    format!("{lead}: {}", names.into_iter().collect::<Vec<_>>().join(", "))
}

fn interval(text: &str) -> anyhow::Result<Duration> {
    let interval = quantity::duration(text)?;
    anyhow::ensure!(!interval.is_zero(), "an interval is 1ns or more");
    Ok(interval)
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let Args { format, output, columns, interval, tck, input } = args;
    let selection = &input.selection;
    let layout = selection.layout.as_deref().map(str::parse).transpose()?.unwrap_or_default();
    let (from, pids) = (selection.from, selection.pid.clone());
    let options = Options { columns, interval, tck_ns: tck, layout, from, pids };
    format.check(&options, output.as_deref())?;

    let trace = input.open()?;
    let span = trace.span();
    let done = |cycle: Cycles| cycle.0.saturating_sub(span.start.0);
    // A bar would be drawn across what goes to the terminal.
    let bar = output.is_some().then(|| terminal::progress("Exporting", Some(done(span.end))));
    let progress = |cycle| bar.iter().for_each(|bar| bar.set_position(done(cycle)));
    let trust = format.export(&trace, &options, output.as_deref(), &progress)?;
    drop(bar);

    if output.is_some() {
        log::info!("exported {} accesses, {} of them attributed", count(trust.accesses), count(trust.attributed));
    }
    if format.name == "classic" && trace.ns_per_cycle() != layout.cycle_ns {
        let length = trace.ns_per_cycle();
        log::warn!("classic files store no clock: read them with cycle_ns = {length} in a layout file");
    }
    Ok(ExitCode::SUCCESS)
}
