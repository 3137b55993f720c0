//! `hmtt guest`

use std::process::ExitCode;

/// The guest's side of `run` and `boot`
#[derive(clap::Args)]
pub struct Args {}

pub fn run(_: Args) -> anyhow::Result<ExitCode> {
    hmtt_vm::inside::serve()?;
    Ok(ExitCode::SUCCESS)
}
