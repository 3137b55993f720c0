//! `hmtt export`

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use hmtt_capture::classic::parse_cycle_ns;
use hmtt_export::{Columns, Exported, FORMATS, Format, Options};
use hmtt_files::quantity;

use crate::input::{self, Input};
use crate::terminal::count;

/// Write the annotated accesses in another tool's format
#[derive(clap::Args)]
pub struct Args {
    #[arg(long, value_name = "FORMAT", help = one_of("One of", FORMATS.iter().map(|format| format.name)))]
    format: Format,
    /// The file to write [default for text formats and arrow: standard output]
    #[arg(short, long, value_name = "PATH")]
    output: Option<PathBuf>,
    #[arg(long, value_name = "LIST", help = columns_help())]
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

fn columns_help() -> String {
    let default = one_of("For csv, parquet and arrow, some of", Columns::default().names());
    format!(
        "{default} (together: default). {}",
        one_of("Only if named", Columns::optional().names())
    )
}

fn interval(text: &str) -> anyhow::Result<Duration> {
    let interval = quantity::duration(text)?;
    anyhow::ensure!(!interval.is_zero(), "an interval is 1ns or more");
    Ok(interval)
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let Args { format, output, columns, interval, tck, input } = args;
    let layout = input.selection.layout.as_deref().map(str::parse).transpose()?.unwrap_or_default();
    let options = Options { columns, interval, tck_ns: tck, layout };
    let export = format.prepare(options, output.as_deref(), &input.files())?;

    let mut trace = input.open()?;
    let Exported { trust, advice } = match output {
        Some(_) => input::with_progress(&mut trace, |trace| export.write(trace))?,
        // A bar would be drawn across what goes to the terminal.
        None => export.write(&trace)?,
    };
    if output.is_some() {
        let [all, attributed] = [trust.accesses, trust.attributed].map(count);
        log::info!("exported {all} accesses, {attributed} of them attributed");
    }
    advice.iter().for_each(|advice| log::info!("{advice}"));
    if trust.paused_ns > 0 {
        let paused = Duration::from_nanos(trust.paused_ns);
        log::info!(
            "the card was paused for {paused:.3?}, and the export's times run on through that"
        );
    }
    if let Some(left_out) = input::left_out(&trust) {
        log::warn!("{left_out}");
    }
    if let Some(flaw) = input::incompleteness(&trust) {
        log::warn!("the export is incomplete: {flaw}");
    }
    if format.name == "classic" && trace.ns_per_cycle() != layout.cycle_ns {
        log::warn!(
            "classic files store no clock: read these with --cycle-ns {}",
            trace.ns_per_cycle()
        );
    }
    Ok(ExitCode::SUCCESS)
}
