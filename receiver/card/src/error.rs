//! Why the card cannot be used.

use std::io;
use std::path::PathBuf;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{path}: {cause}; {advice}")]
    Device { path: PathBuf, cause: io::Error, advice: &'static str },
    #[error("{path}: {problem}")]
    Config { path: PathBuf, problem: String },
    #[error("{path}: {cause}")]
    Trace { path: PathBuf, cause: io::Error },
    #[error("{0}: only 256 records or more can be repeated")]
    TooShortToRepeat(PathBuf),
    #[error(transparent)]
    Output(#[from] hmtt_files::Error),
    #[error("{0}: another receiver is reading this card")]
    Busy(PathBuf),
    #[error(
        "the card's status word is {0:#x}, which is outside the ring; \
         check status_address and ring_size"
    )]
    Status(u64),
    #[error(transparent)]
    OutOfReach(#[from] hmtt_protocol::packed::OutOfReach),
}
