//! `hmtt man`

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Command;
use clap_mangen::Man;
use hmtt_files::{Folder, Output};

/// Write a man page for each command
#[derive(clap::Args)]
pub struct Args {
    /// Where to, such as ~/.local/share/man/man1
    #[arg(value_name = "DIR")]
    folder: PathBuf,
}

pub fn run(Args { folder }: Args, root: Command) -> anyhow::Result<ExitCode> {
    Folder::ensure(&folder, 0o777)?;
    let (mut root, mut pages) = (root.disable_help_subcommand(true), Vec::new());
    root.build();
    draft(&root, &folder, &mut pages)?;
    Output::publish_all(pages)?;
    Ok(ExitCode::SUCCESS)
}

/// Adds the pages of the command and of those below it.
fn draft(command: &Command, folder: &Path, pages: &mut Vec<Output>) -> anyhow::Result<()> {
    let (page, mut text) = (Man::new(command.clone()), Vec::new());
    page.render(&mut text)?;
    pages.push(Output::replace(&folder.join(page.get_filename()), &[])?.holding(text)?);
    let mut shown = command.get_subcommands().filter(|command| !command.is_hide_set());
    shown.try_for_each(|command| draft(command, folder, pages))
}
