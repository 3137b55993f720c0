//! Sets of runs: a directory with one capture for each run of a command.

use std::fs;
use std::path::{Path, PathBuf};

use crate::Manifest;

/// Where the run of this number is kept. The first is 1.
pub fn run(set: &Path, number: u32) -> PathBuf {
    set.join(format!("run-{number:03}"))
}

/// The captures of a set in the order of their numbers, or the path itself if it is no set.
pub fn runs(path: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(path).into_iter().flatten().flatten().map(|entry| entry.path());
    let is_trace = |run: &Path| run.extension().is_some_and(|extension| extension == "trace");
    let mut runs: Vec<_> =
        entries.filter(|run| Manifest::exists_in(run) || is_trace(run)).collect();
    runs.sort_by_key(|run| (run.as_os_str().len(), run.clone()));
    if runs.is_empty() || Manifest::exists_in(path) { vec![path.into()] } else { runs }
}
