//! `hmtt findings`

use std::io;
use std::process::ExitCode;

use crate::input::{self, Input};
use crate::{findings, terminal};

/// Say what to change in the program, and what that can gain
#[derive(clap::Args)]
pub struct Args {
    /// Print the findings, and the trust figures, as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    input: Input,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut trace = args.input.open()?;
    let advice =
        input::with_progress(&mut trace, |trace| findings::Found::of(trace, None))?.finish()?;
    input::warn_of_missing_names(trace.catalogue());
    if args.json {
        terminal::print_json(&advice)?;
    } else {
        findings::write(&advice, [usize::MAX; 2], &mut io::stdout())?;
        terminal::print_line("")?;
        input::print_trust(&advice.trust)?;
    }
    Ok(ExitCode::SUCCESS)
}
