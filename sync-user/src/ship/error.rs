//! Why shipping has ended.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot reach a receiver at {to}: {cause}; start `hmtt receive` there first")]
    Unreachable { to: String, cause: io::Error },
    #[error("{to}: {cause}")]
    Link { to: String, cause: hmtt_link::Error },
    #[error(transparent)]
    Keys(hmtt_link::Error),
    #[error("the receiver at {to} refuses: {reason}")]
    Refused { to: String, reason: String },
    #[error("cannot spool events in {folder}: {cause}")]
    Spool { folder: PathBuf, cause: io::Error },
    #[error("the receiver has taken nothing for {0:?}")]
    Silent(Duration),
    #[error("{cause}; {count} events were not delivered, and the capture is unfinished")]
    Undelivered { cause: Arc<Error>, count: u64 },
    #[error("{0}; all events were delivered, but the capture may be unfinished")]
    Unconfirmed(Arc<Error>),
}
