use std::path::PathBuf;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}, line {line}: {cause}", path.display())]
    Rules { path: PathBuf, line: usize, cause: String },
    #[error("{}: {cause}", path.display())]
    File { path: PathBuf, cause: std::io::Error },
    #[error(transparent)]
    Capture(#[from] hmtt_capture::Error),
    #[error(transparent)]
    Annotate(#[from] hmtt_annotate::Error),
}
