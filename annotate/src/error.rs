//! Why a trace cannot be annotated.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Capture(#[from] hmtt_capture::Error),
    #[error("--layout: {0}")]
    Layout(String),
    #[error("cannot keep the index: {0}; free some space, or set TMPDIR to a larger disk")]
    Index(#[from] io::Error),
    #[error(
        "the index in {0} is damaged, and no new one could take its place; remove it, and run the command again"
    )]
    DamagedIndex(PathBuf),
    #[error("the capture has no process {pid}; it has {known}")]
    NoProcess { pid: u32, known: String },
    #[error("the capture has no process named {name:?}; it has {known}")]
    NoProcessNamed { name: String, known: String },
    #[error("the capture has no region {name:?}; it has {known}")]
    NoRegion { name: String, known: String },
    #[error(
        "the capture does not say which instruction made an access, so it has no {0}s: a real card and `hmtt run --blind` see none, while plain `hmtt run` and `hmtt record --sample` store them"
    )]
    NoCode(&'static str),
    #[error("--from {from:?} is not before --to {to:?}; the trace runs from 0 to {length:?}")]
    EmptyRange { from: Duration, to: Duration, length: Duration },
    #[error("{flag} {time:?} is past the end; the trace runs from 0 to {length:?}")]
    PastTheEnd { flag: &'static str, time: Duration, length: Duration },
}
