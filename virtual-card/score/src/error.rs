//! Why there is no score.

use std::io;
use std::path::PathBuf;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read the truth in {}", .0.display())]
    Read(PathBuf, #[source] io::Error),
    #[error(transparent)]
    Trace(#[from] hmtt_annotate::Error),
}
