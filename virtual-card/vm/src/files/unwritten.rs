//! The writes that a guest may have lost.

use std::io;
use std::path::PathBuf;

/// What may not have reached the host without the program being told: it wrote to a shared mapping.
#[derive(Debug, Default)]
pub struct Unwritten {
    /// Files that refused pages, each with the first cause.
    pub failed: Vec<(PathBuf, io::Error)>,
    /// Files that could still have had such a mapping when the guest ended.
    pub still_open: Vec<PathBuf>,
}
