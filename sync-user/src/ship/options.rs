//! Where events are shipped to, and how long they may wait.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use hmtt_protocol::event::CardRequest;

/// Passes a request on to the card's command window.
pub type CardControl = Arc<dyn Fn(CardRequest) + Send + Sync>;

pub struct Options {
    /// `HOST:PORT`, or a host alone for the default port.
    pub to: String,
    /// `daemon.pem`, or the folder that holds it.
    pub keys: PathBuf,
    /// The traced command, for the capture's manifest.
    pub command: Vec<String>,
    pub spool_folder: PathBuf,
    pub spool_size: u64,
    /// How long a full spool, or the end of the run, waits for a receiver that takes nothing.
    pub patience: Duration,
    pub card: Option<CardControl>,
}

impl Options {
    pub fn new(to: impl Into<String>, keys: impl Into<PathBuf>) -> Self {
        Self {
            to: to.into(),
            keys: keys.into(),
            command: Vec::new(),
            // Unlike /tmp, it is seldom held in the memory that is being traced.
            spool_folder: "/var/tmp".into(),
            spool_size: 1 << 30,
            patience: Duration::from_secs(60),
            card: None,
        }
    }
}
