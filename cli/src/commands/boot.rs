//! `hmtt boot`

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::Result;
use hmtt_vm::Clock;

use crate::guest::GuestOptions;
use crate::{exit, signals};

/// Run a command as root in a guest without the card, whose CPUs run at once; for HMTT's own tests
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    guest: GuestOptions,
    /// Run the CPUs in turn, and let each instruction take a nanosecond
    #[arg(long)]
    count_instructions: bool,
    #[arg(value_name = "CMD", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let interrupts = signals::catch_interrupts()?;
    let clock = if args.count_instructions { Clock::Instructions } else { Clock::Host };
    let machine = args.guest.machine(clock, &interrupts)?;
    let job = args.guest.job(&args.command)?;
    let ending = hmtt_vm::run_as_root(&machine, job, args.guest.patience, &interrupts)?;
    Ok(exit::as_in_guest(ending, &args.command[0]))
}
