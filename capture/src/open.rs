//! Opens whatever a path names as a capture.

use std::path::Path;

use hmtt_files::Folder;

use crate::error::{At, Result};
use crate::import::Inputs;
use crate::reader::Capture;
use crate::{classic, perf};

impl Capture {
    /// Opens a capture directory, or another tool's trace with the default options.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::open_with(path, &classic::Options::default())
    }

    pub fn open_with(path: impl AsRef<Path>, options: &classic::Options) -> Result<Self> {
        let path = path.as_ref();
        if path.metadata().at(path)?.is_dir() {
            perf::refuse_directory(path)?;
            return Self::open_directory(path);
        }
        let (inputs, parent) = (Inputs::sort([path])?, std::env::temp_dir());
        let scratch = Folder::temporary(&parent, "hmtt-", 0o700).at(&parent)?;
        let in_place = inputs.convert(scratch.path(), options, true, &|_| ())?;
        Self::open_converted(scratch, in_place)
    }
}
