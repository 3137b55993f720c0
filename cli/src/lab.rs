//! The arguments that the commands of a two-machine lab share, and where their files lie.

use std::env;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use hmtt_card::{CommandWindow, Config};
use hmtt_files::quantity;
use hmtt_sync_user::ship::{self, CardControl, Shipper};

/// Where keys and `card.toml` are kept unless an argument says otherwise.
pub fn config_folder() -> Result<PathBuf> {
    let base = env::var_os("XDG_CONFIG_HOME").map(PathBuf::from).filter(|base| base.is_absolute());
    let base = base.or_else(|| Some(env::home_dir()?.join(".config")));
    Ok(base.context("neither XDG_CONFIG_HOME nor HOME is set")?.join("hmtt"))
}

#[derive(clap::Args, Clone, Debug)]
pub struct CardFile {
    /// The card's settings [default: ~/.config/hmtt/card.toml]
    #[arg(long, value_name = "FILE", global = true)]
    card: Option<PathBuf>,
}

impl CardFile {
    pub fn path(&self) -> Result<PathBuf> {
        self.card.clone().map_or_else(|| Ok(config_folder()?.join("card.toml")), Ok)
    }

    pub fn read(&self) -> Result<Config> {
        Ok(Config::read(&self.path()?)?)
    }

    /// `None` if no file is named and there is none in the usual place.
    pub fn read_if_any(&self) -> Result<Option<Config>> {
        let is_there = self.card.is_some() || self.path().is_ok_and(|path| path.exists());
        is_there.then(|| self.read()).transpose()
    }
}

/// What `hmtt record --to` needs.
#[derive(clap::Args, Clone, Debug)]
#[command(next_help_heading = "With --to")]
pub struct Shipping {
    /// The daemon.pem that `hmtt keys` made [default: in ~/.config/hmtt]
    #[arg(long, value_name = "FILE")]
    keys: Option<PathBuf>,
    /// The most that is kept on disk while the link is down [default: 1G]
    #[arg(long, value_name = "SIZE", value_parser = quantity::size)]
    spool: Option<u64>,
    /// Where it is kept [default: /var/tmp]
    #[arg(long, value_name = "DIR")]
    spool_dir: Option<PathBuf>,
    /// How long a full spool, or the end of the run, waits for the receiver [default: 60s]
    #[arg(long, value_name = "TIME", value_parser = quantity::duration)]
    patience: Option<Duration>,
    #[command(flatten)]
    card: CardFile,
}

impl Shipping {
    /// `command` is the traced one, if any.
    pub fn connect(&self, to: &str, command: Vec<String>) -> Result<Shipper> {
        let window = self.card.read_if_any()?.as_ref().map(CommandWindow::open).transpose()?;
        let control = |window: CommandWindow| -> CardControl {
            Arc::new(move |request| window.send(request.into()))
        };
        let usual = ship::Options::new(to, self.keys.clone().map_or_else(config_folder, Ok)?);
        Ok(Shipper::connect(ship::Options {
            command,
            spool_folder: self.spool_dir.clone().unwrap_or(usual.spool_folder),
            spool_size: self.spool.unwrap_or(usual.spool_size),
            patience: self.patience.unwrap_or(usual.patience),
            card: window.map(control),
            ..usual
        })?)
    }
}
