//! `hmtt completions`

use std::io::{self, Write};
use std::process::ExitCode;

use clap_complete::Shell;

/// Print the script with which a shell completes these commands
#[derive(clap::Args)]
pub struct Args {
    /// The shell
    #[arg(value_enum, ignore_case = true)]
    shell: Shell,
}

pub fn run(args: Args, all: clap::Command) -> anyhow::Result<ExitCode> {
    // The generator would offer hidden commands too, and panic on a closed pipe.
    let visible = all.get_subcommands().filter(|command| !command.is_hide_set()).cloned();
    let mut command =
        clap::Command::new("hmtt").version(env!("CARGO_PKG_VERSION")).subcommands(visible);
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut command, "hmtt", &mut script);
    io::stdout().write_all(&script)?;
    Ok(ExitCode::SUCCESS)
}
