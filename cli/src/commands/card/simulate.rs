//! `hmtt card simulate`

use std::num::NonZeroU64;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use hmtt_card::{Config, Ending, Replay, Simulator};
use hmtt_files::quantity;

/// Stand in for the card: make the --card file and its devices, and replay a trace into the ring
#[derive(clap::Args)]
pub struct Args {
    /// An uncompressed classic X.trace
    trace: PathBuf,
    /// Bytes a second. The card never waits, so a slower receiver is overrun
    #[arg(long, value_name = "SIZE", default_value = "763M", value_parser = quantity::size)]
    rate: u64,
    /// Repeat the trace until this much is written
    #[arg(long, value_name = "SIZE", value_parser = quantity::size)]
    total: Option<u64>,
    /// Size of the whole ring
    #[arg(long, value_name = "SIZE", default_value = "512M", value_parser = quantity::size)]
    ring: u64,
    /// Size of each of the ring's segments
    #[arg(long, value_name = "SIZE", default_value = "64M", value_parser = quantity::size)]
    segment: u64,
    /// End the trace as older cards do
    #[arg(long)]
    older: bool,
}

pub fn run(args: &Args, card_file: &Path) -> Result<()> {
    let trace = hmtt_capture::classic::open_plain(&args.trace)?;
    let replay = Replay::new(&args.trace, trace, args.total)?;
    let rate = NonZeroU64::new(args.rate).context("--rate must be above 0")?;

    let config = Config { ring_size: args.ring, segment_size: args.segment, ..Simulator::config() };
    let mut card = Simulator::create(card_file, &config)?;
    log::info!("waiting for `hmtt receive --card {}`", card_file.display());
    card.await_receiver(Duration::MAX);
    replay.play(&mut card, rate)?;
    card.finish(if args.older { Ending::ReturnToZero } else { Ending::TopBit });
    Ok(())
}
