use std::io;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Capture(#[from] hmtt_capture::Error),
    /// The card says what has failed.
    #[error(transparent)]
    Card(io::Error),
    #[error(transparent)]
    Driver(#[from] hmtt_card::Error),
    #[error("cannot listen for the daemon")]
    Listen(#[source] io::Error),
    #[error("{0}; what was stored before that is kept, and marked as unfinished")]
    Interrupted(String),
}
