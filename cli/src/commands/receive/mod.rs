//! `hmtt receive`

mod console;
mod meter;

use std::ops::Range;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use hmtt_files::quantity;
use hmtt_link::{DEFAULT_PORT, ReceiverKeys, Role};
use hmtt_receiver::Station;

use crate::lab::{self, CardFile};
use console::Console;
use meter::Meter;

/// Store the card's stream and the daemon's
///
/// Ends when the daemon does, or on Ctrl-C. While it runs, it takes these lines on standard input:
/// start, pause, stop, filter START..END.
#[derive(clap::Args)]
pub struct Args {
    /// The new capture
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,
    /// Where the daemon connects: HOST:PORT, or a port on loopback
    #[arg(long, value_name = "ADDR", default_value_t = format!("127.0.0.1:{DEFAULT_PORT}"))]
    listen: String,
    /// The receiver.pem that `hmtt keys` made [default: in ~/.config/hmtt, made if need be]
    #[arg(long, value_name = "FILE")]
    keys: Option<PathBuf>,
    #[command(flatten)]
    card: CardFile,
    /// Trace only these physical addresses
    #[arg(long, value_name = "START..END", value_parser = quantity::address_range)]
    filter: Option<Range<u64>>,
    /// Do not have the daemon start the card when it connects
    #[arg(long)]
    paused: bool,
    /// How long to wait for a daemon whose link is down
    #[arg(long, value_name = "TIME", default_value = "10min", value_parser = quantity::duration)]
    patience: Duration,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let config = match args.filter {
        Some(_) => Some(args.card.read()?.filtered(args.filter)),
        None => args.card.read_if_any()?,
    };
    let keys = ReceiverKeys::load(&args.keys.map_or_else(usual_keys, Ok)?)?;
    let socket = hmtt_link::bind(&args.listen)
        .with_context(|| format!("cannot listen on {}", args.listen))?;
    let address = socket.local_addr()?;
    let console = Console::open()?;

    if config.is_none() {
        log::warn!("there is no card.toml, so only events are stored; see --card");
    }
    let (output, patience) = (&args.output, args.patience);
    let station = Station::start(output, config, socket, keys, args.paused)?;
    log::info!("listening on {address}");
    let mut meter = Meter::new();
    let show = move |progress, daemon| meter.update(progress, daemon, output);
    let closed = station.run(&|wait| console.next(wait), show, patience)?;
    let state = if closed.is_finished { "finished" } else { "unfinished" };
    log::info!("{} is {state}: {}", output.display(), meter::totals(closed.totals, output));
    ensure!(!closed.gave_up, "the daemon has not come back within {patience:?}; see --patience");
    Ok(ExitCode::SUCCESS)
}

fn usual_keys() -> Result<PathBuf> {
    let folder = lab::config_folder()?;
    if !Role::Receiver.file(&folder).exists() {
        hmtt_link::generate(&folder)?;
        log::info!("made keys; the daemon needs {}", Role::Daemon.file(&folder).display());
    }
    Ok(folder)
}
