//! `hmtt man`

use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use clap::CommandFactory;

/// Write a man page for each command
#[derive(clap::Args)]
pub struct Args {
    /// Where to, such as ~/.local/share/man/man1
    #[arg(value_name = "DIR")]
    folder: PathBuf,
}

pub fn run(Args { folder }: Args) -> anyhow::Result<ExitCode> {
    fs::create_dir_all(&folder)
        .and_then(|()| clap_mangen::generate_to(super::Hmtt::command(), &folder))
        .with_context(|| format!("cannot write into {}", folder.display()))?;
    Ok(ExitCode::SUCCESS)
}
