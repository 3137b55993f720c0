//! `hmtt import`

use std::path::PathBuf;
use std::process::ExitCode;

use hmtt_capture::classic::{Layout, Options, parse_cycle_ns};
use hmtt_capture::{Block, Capture};

use crate::terminal::{self, count};

/// Make a capture of a classic trace or of perf.data
#[derive(clap::Args)]
pub struct Args {
    /// X.trace, with its X.kt named or beside it; or perf.data, alone or with the capture that
    /// `hmtt record` made of the same run
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The new capture
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,
    /// Address layout of a classic trace
    #[arg(long, value_name = "ddr3|ddr4|FILE", default_value = "ddr3")]
    layout: Layout,
    /// The length of a classic trace's cycle [default: the layout's]
    #[arg(long, value_name = "NS", value_parser = parse_cycle_ns)]
    cycle_ns: Option<f64>,
}

pub fn run(Args { files, output, layout, cycle_ns }: Args) -> anyhow::Result<ExitCode> {
    let sizes = files.iter().filter_map(|file| file.metadata().ok()).map(|file| file.len());
    let bar = terminal::progress("Importing", sizes.max());
    hmtt_capture::import(&files, &output, &Options { layout, cycle_ns }, &|bytes| bar.inc(bytes))?;
    drop(bar);

    let capture = Capture::open(&output)?;
    capture.manifest().notes.iter().for_each(|note| log::warn!("{note}"));
    let own = capture.manifest().cycle_ns;
    if cycle_ns.is_some_and(|given| given != own) {
        log::warn!("--cycle-ns is for a classic X.trace; this capture has its own: {own} ns");
    }
    let total = |blocks: &[Block]| count(blocks.iter().map(|block| u64::from(block.count)).sum());
    log::info!(
        "{}: {} accesses ({} lost), {} events ({} lost)",
        output.display(),
        total(capture.bus_blocks()),
        count(capture.lost_records()),
        total(capture.event_blocks()),
        count(capture.lost_events()),
    );
    Ok(ExitCode::SUCCESS)
}
