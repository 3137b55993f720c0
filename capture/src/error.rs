//! What stops a capture from being read or written, and what only leaves a hole in it.

use std::io;
use std::path::{Path, PathBuf};

use crate::frame::{Stream, VERSION};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{path}: {cause}")]
    Io { path: PathBuf, cause: io::Error },
    #[error(transparent)]
    Output(#[from] hmtt_files::Error),
    #[error("{0} is not a capture: it has no manifest.json")]
    NotACapture(PathBuf),
    #[error(
        "{path} has format version {version}, and this hmtt reads up to version {known}; \
         install a newer hmtt",
        known = VERSION
    )]
    Newer { path: PathBuf, version: u64 },
    #[error("{path}: {problem}")]
    Invalid { path: PathBuf, problem: String },
}

impl Error {
    pub(crate) fn invalid(path: &Path, problem: impl ToString) -> Self {
        Self::Invalid { path: path.into(), problem: problem.to_string() }
    }
}

/// Names the file that an I/O error is about.
pub(crate) trait At<T> {
    fn at(self, path: &Path) -> Result<T>;
}

impl<T> At<T> for io::Result<T> {
    fn at(self, path: &Path) -> Result<T> {
        self.map_err(|cause| Error::Io {
            path: path.into(),
            cause: hmtt_files::explain(path, cause),
        })
    }
}

/// A part of a capture that cannot be read. The rest is as good as before.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{path}: {problem}{}", self.cost())]
pub struct Damage {
    pub path: PathBuf,
    pub problem: String,
    /// `None` for the manifest.
    pub stream: Option<Stream>,
    /// How many records or events are gone.
    pub count: u64,
}

impl Damage {
    fn cost(&self) -> String {
        match self.stream {
            Some(stream) if self.count > 0 => format!(" ({} {} lost)", self.count, stream.items()),
            _ => String::new(),
        }
    }
}
