use std::io;
use std::path::PathBuf;

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{flag} is only for {formats}")]
    Unused { flag: &'static str, formats: String },
    #[error("{0} is not text, so it needs a file: add -o PATH")]
    NeedsPath(&'static str),
    #[error("{} is a directory: give -o the name of a file", .0.display())]
    Directory(PathBuf),
    #[error("{} exists and may be part of a capture: remove it, or choose another -o", .0.display())]
    WouldOverwrite(PathBuf),
    #[error(
        "the capture has no bus trace, so there are no accesses to export: use --format perfetto \
         or `hmtt events` for its events, or record one with `hmtt run`"
    )]
    NoBus,
    #[error("interrupted, so no file was written")]
    Stopped,
    #[error("cannot write {}", .0.display())]
    File(PathBuf, #[source] io::Error),
    #[error("cannot write the export")]
    Write(#[from] io::Error),
    #[error("cannot write Parquet")]
    Parquet(#[from] parquet::errors::ParquetError),
    #[error(transparent)]
    Classic(#[from] hmtt_capture::Error),
    #[error(transparent)]
    Trace(#[from] hmtt_annotate::Error),
}
