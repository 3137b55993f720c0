//! `hmtt receive`

mod console;
mod meter;
mod station;

use std::net::{Ipv4Addr, TcpListener};
use std::ops::Range;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use hmtt_capture::{CardKind, Manifest};
use hmtt_card::hardware::{Registers, Ring};
use hmtt_link::{DEFAULT_PORT, ReceiverKeys, Role};
use hmtt_protocol::event::CardRequest;
use hmtt_protocol::quantity;
use hmtt_receiver::{Listener, Receiver};

use crate::lab::{self, CardFile, address_range};
use console::Console;
use station::{Card, Station};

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
    #[arg(long, value_name = "START..END", value_parser = address_range)]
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
    let socket = bind(&args.listen).with_context(|| format!("cannot listen on {}", args.listen))?;
    let address = socket.local_addr()?;
    let console = Console::open()?;

    let (receiver, card) = match config {
        Some(config) => {
            let (registers, ring) = (Registers::open(&config)?, Ring::open(&config)?);
            let (cycle_ns, share_seen) = (config.cycle_ns, config.share_seen);
            let manifest = Manifest { cycle_ns, share_seen, ..Manifest::new(CardKind::Real) };
            let mut receiver = Receiver::create(&args.output, manifest)?;
            let card = Card::configure(config, registers, ring, &mut receiver)?;
            (receiver, Some(card))
        }
        None => {
            log::warn!("there is no card.toml, so only events are stored; see --card");
            (Receiver::create(&args.output, Manifest::new(CardKind::None))?, None)
        }
    };
    let first_request = (card.is_some() && !args.paused).then_some(CardRequest::Start);
    let listener = Listener::start(socket, keys, &receiver, first_request)?;
    log::info!("listening on {address}");
    Station { receiver, listener, card, output: args.output }.run(&console, args.patience)?;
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

fn bind(address: &str) -> std::io::Result<TcpListener> {
    match address.strip_prefix(':').unwrap_or(address).parse::<u16>() {
        Ok(port) => TcpListener::bind((Ipv4Addr::LOCALHOST, port)),
        Err(_) => TcpListener::bind(&*hmtt_link::resolve(address)?),
    }
}
