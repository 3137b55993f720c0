//! `hmtt card`

mod simulate;

use std::ops::Range;
use std::process::ExitCode;

use anyhow::Result;
use hmtt_card::{Command, CommandWindow, Config, Registers, Status};
use hmtt_files::quantity;

use crate::lab::CardFile;
use crate::terminal::{count, print_json, print_line};

/// Control the real card and its address filter
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    card: CardFile,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Write the card's registers (on the receiver machine)
    Configure {
        /// Trace only these physical addresses
        #[arg(long, value_name = "START..END", value_parser = quantity::address_range)]
        filter: Option<Range<u64>>,
    },
    /// Start or resume tracing (on the machine under test)
    Start,
    /// Pause tracing (on the machine under test)
    Pause,
    /// End the trace (on either machine)
    Stop,
    /// Reset the card (on the machine under test)
    Reset {
        /// Give the hard reset command, not the soft one
        #[arg(long)]
        hard: bool,
    },
    /// Show how far the card has written (on the receiver machine)
    Status {
        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },
    Simulate(simulate::Args),
}

pub fn run(Args { action, card }: Args) -> Result<ExitCode> {
    let send = |command| -> Result<()> {
        CommandWindow::open(&card.read()?)?.send(command);
        Ok(())
    };
    match action {
        Action::Configure { filter } => {
            let config = card.read()?.filtered(filter);
            Registers::open(&config)?.configure(&config);
        }
        Action::Start => send(Command::Start)?,
        Action::Pause => send(Command::Pause)?,
        Action::Stop => match card.read()? {
            config if config.is_receiver_machine() => Registers::open(&config)?.stop(),
            _ => send(Command::Stop)?,
        },
        Action::Reset { hard: false } => send(Command::SoftReset)?,
        Action::Reset { hard: true } => send(Command::HardReset)?,
        Action::Status { json } => show_status(&card.read()?, json)?,
        Action::Simulate(args) => simulate::run(&args, &card.path()?)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn show_status(config: &Config, json: bool) -> Result<()> {
    let (state, offset) = match Status::read(config)? {
        Status::Waiting => ("waiting", 0),
        Status::Writing(offset) => ("writing", offset),
        Status::Ended(offset) => ("ended", offset),
    };
    let size = config.ring_size;
    if json {
        print_json(&serde_json::json!({"state": state, "offset": offset, "ring_size": size}))?;
    } else {
        print_line(&format!("{state}, at byte {} of the ring's {}", count(offset), count(size)))?;
    }
    Ok(())
}
