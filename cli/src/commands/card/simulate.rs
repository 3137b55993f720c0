//! `hmtt card simulate`

use std::io::{Read, Seek};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use hmtt_card::hardware::{Config, Ending, Simulator};
use hmtt_protocol::packed::Packed;
use hmtt_protocol::quantity;

/// One cycle of the sequence numbers. A whole number of them can be repeated without a break.
const PERIOD: u64 = 256 * Packed::SIZE as u64;
const STEP: u64 = 128 * PERIOD;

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
    let name = || args.trace.display().to_string();
    let mut trace = hmtt_capture::classic::open_plain(&args.trace)?;
    let size = trace.metadata().with_context(name)?.len();
    let (lap, total) = args.total.map_or((size, size), |total| (size - size % PERIOD, total));
    ensure!(lap > 0 || total == 0, "{}: only 256 records or more can be repeated", name());
    ensure!(args.rate > 0, "--rate must be above 0");

    let config = Config { ring_size: args.ring, segment_size: args.segment, ..Simulator::config() };
    let mut card = Simulator::create(card_file, &config)?;
    log::info!("waiting for `hmtt receive --card {}`", card_file.display());
    card.await_receiver(Duration::MAX);

    let (start, mut written, mut bytes) = (Instant::now(), 0, vec![0; STEP as usize]);
    while written < total && !card.is_stopped() {
        if written.is_multiple_of(lap) {
            trace.rewind().with_context(name)?;
        }
        let bytes = &mut bytes[..STEP.min(lap - written % lap).min(total - written) as usize];
        trace.read_exact(bytes).with_context(name)?;
        card.replay(bytes)?;
        written += bytes.len() as u64;
        let due = Duration::from_secs_f64(written as f64 / args.rate as f64);
        thread::sleep(due.saturating_sub(start.elapsed()));
    }
    card.finish(if args.older { Ending::ReturnToZero } else { Ending::TopBit });
    Ok(())
}
