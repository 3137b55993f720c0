//! `hmtt keys`

use std::path::PathBuf;
use std::process::ExitCode;

use hmtt_link::Role;

use crate::lab;
use crate::terminal::print_line;

/// Make the keys by which a receiver and a daemon know each other
#[derive(clap::Args)]
pub struct Args {
    /// Where to put receiver.pem and daemon.pem [default: ~/.config/hmtt]
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let folder = args.output.map_or_else(lab::config_folder, Ok)?;
    hmtt_link::generate(&folder)?;
    let [receiver, daemon] = [Role::Receiver, Role::Daemon].map(|role| role.file(&folder));
    print_line(&format!("{} is for `hmtt receive`.", receiver.display()))?;
    print_line(&format!(
        "{} is for `hmtt record --to`: move it to root's ~/.config/hmtt on the machine under test.",
        daemon.display()
    ))?;
    Ok(ExitCode::SUCCESS)
}
