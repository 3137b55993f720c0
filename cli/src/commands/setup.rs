//! `hmtt setup`

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use hmtt_vm::{Guest, Kernel};

use crate::terminal;

/// Find a guest kernel for `hmtt run`, or download one into the cache; needs no root
#[derive(clap::Args)]
pub struct Args {
    /// A series such as 6.12, or 7 for the newest 7.x
    #[arg(long, value_name = "SERIES")]
    kernel: Option<PathBuf>,
    /// Download nothing, and fail if something is missing
    #[arg(long)]
    check: bool,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let choice = args.kernel.as_deref();
    let kernel = if args.check { Kernel::find(choice) } else { Kernel::fetch(choice, &|| false) }?;
    Guest::check(&kernel)?;
    terminal::print_line(&kernel.image.to_string_lossy())?;
    Ok(ExitCode::SUCCESS)
}
