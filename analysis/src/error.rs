use std::path::PathBuf;

use hmtt_annotate::{Filter, Trace};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}: {reason}", path.display())]
    File { path: PathBuf, reason: String },
    #[error("{0}")]
    Option(String),
    /// The capture cannot answer the question.
    #[error("{place} has {what}: {remedy}")]
    Lacks { place: &'static str, what: &'static str, remedy: &'static str },
    #[error(transparent)]
    Dram(#[from] hmtt_machine::Error),
    #[error(transparent)]
    Trace(#[from] hmtt_annotate::Error),
}

impl Error {
    pub(crate) fn lacks(trace: &Trace, what: &'static str, remedy: &'static str) -> Self {
        let whole = *trace.filter() == Filter::default();
        let place = if whole { "the capture" } else { "what the filters select" };
        Self::Lacks { place, what, remedy }
    }
}
