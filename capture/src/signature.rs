//! Recognises `perf.data`, whatever its name.

use std::fs::File;
use std::io::Read;
use std::path::Path;

/// A file's first word, in the byte order of the machine that wrote it.
pub(crate) const PERF_MAGIC: u64 = u64::from_le_bytes(*b"PERFILE2");

pub(crate) fn is_perf_data(path: &Path) -> bool {
    let mut start = [0; 8];
    path.is_file()
        && File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
        && [PERF_MAGIC.to_le_bytes(), PERF_MAGIC.to_be_bytes()].contains(&start)
}
