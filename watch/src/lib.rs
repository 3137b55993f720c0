//! Rules and detectors over a capture, while it grows or afterwards.
//!
//! In come a capture and [`Rules`]. Out comes [`News`]: an [`Alert`] as soon as an access earns
//! one, and a [`Status`] twice a second. Only the capture's files are read, so a slow watcher falls
//! behind and never holds up the writer. An alert that the evidence does not prove lists its doubts.

mod actors;
mod alert;
mod detectors;
mod follow;
mod guard;
mod rules;
mod scope;
mod status;
mod watcher;

use std::path::PathBuf;

pub use alert::{Alert, Kind, Party, Suspect};
pub use follow::{News, Settings, watch};
pub use rules::Rules;
pub use scope::Scope;
pub use status::{Status, Traffic};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}, line {line}: {cause}", path.display())]
    Rules { path: PathBuf, line: usize, cause: String },
    #[error("{}: {cause}", path.display())]
    File { path: PathBuf, cause: std::io::Error },
    #[error(transparent)]
    Capture(#[from] hmtt_capture::Error),
    #[error(transparent)]
    Annotate(#[from] hmtt_annotate::Error),
}
