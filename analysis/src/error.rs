use std::path::PathBuf;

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
    Trace(#[from] hmtt_annotate::Error),
}
