use std::io;
use std::path::PathBuf;

use arrow_schema::ArrowError;

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{flag} is only for {formats}")]
    Unused { flag: &'static str, formats: String },
    #[error("{0} is not text, so it needs a file: add -o PATH")]
    NeedsPath(&'static str),
    #[error("classic is two files, so it cannot go to {}: give -o a name for them", .0.display())]
    NeedsFiles(PathBuf),
    #[error(
        "the capture has no bus trace, so there are no accesses to export: use --format perfetto \
         or `hmtt events` for its events, or record one with `hmtt run`"
    )]
    NoBus,
    #[error(transparent)]
    Output(#[from] hmtt_files::Error),
    #[error("cannot write the export")]
    Write(#[from] io::Error),
    #[error("cannot write Arrow")]
    Arrow(#[source] ArrowError),
    #[error("cannot write Parquet")]
    Parquet(#[from] parquet::errors::ParquetError),
    #[error(transparent)]
    Classic(#[from] hmtt_capture::Error),
    #[error(transparent)]
    Trace(#[from] hmtt_annotate::Error),
}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        match error {
            ArrowError::IoError(_, cause) => Self::Write(cause),
            other => Self::Arrow(other),
        }
    }
}
