//! Files that users write.

use std::path::Path;

use crate::Error;

/// Refuses a file of more than `limit` bytes.
pub fn read(path: &Path, limit: u64) -> Result<String, Error> {
    hmtt_files::read_text(path, limit)
        .map_err(|cause| Error::File { path: path.into(), reason: cause.to_string() })
}
