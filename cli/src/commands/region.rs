//! `hmtt region`

use std::ffi::OsString;
use std::process::{Command, ExitCode};

use hmtt_runtime::{Kind, record};

use crate::{exit, signals};

/// Run a command as a region of the trace that is being taken, and exit with its status
#[derive(clap::Args)]
pub struct Args {
    /// The region's name, as for `hmtt run --only` and `hmtt report --during`
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    name: String,
    /// The program and its arguments. All that it starts is in the region too
    #[arg(value_name = "CMD", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut relay = signals::Relay::new()?;
    let announce = |kind, text: &str| record(|thread| thread.announce(kind, &[], text.as_bytes()));
    announce(Kind::RegionBegin, &args.name);
    announce(Kind::RegionCoversChildren, "");
    let child = Command::new(&args.command[0]).args(&args.command[1..]).spawn();
    let status = child.map(|child| relay.wait_for(child));
    announce(Kind::RegionEnd, "");
    Ok(match status {
        Ok(status) => exit::like(status?),
        Err(cause) => exit::unstarted(&args.command[0], &cause),
    })
}
