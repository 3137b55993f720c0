//! Files that users write.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use crate::Error;

/// Refuses a file of more than `limit` bytes.
pub fn read(path: &Path, limit: u64) -> Result<String, Error> {
    let refuse = |reason| Error::File { path: path.into(), reason };
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(limit + 1).read_to_end(&mut bytes))
        .map_err(|error| refuse(error.to_string()))?;
    if bytes.len() as u64 > limit {
        return Err(refuse(format!(
            "larger than the limit of {} KiB for such a file",
            limit >> 10
        )));
    }
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}
