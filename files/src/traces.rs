//! The files that hold measurements, which no command can make again.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

pub const MANIFESTS: [&str; 2] = ["manifest.json", "manifest.copy"];
const INDEX: &str = "index";
const WRAPPERS: [&str; 6] = ["gz", "xz", "zst", "zstd", "tar", "tgz"];
/// How a segment, a manifest and `perf.data` begin.
const SIGNATURES: [&[u8]; 4] = [b"HMTb", b"HMTi", b"{ \"crc32c\":", b"PERFILE2"];

/// A directory that cannot be looked into counts, so that opening it says why.
pub fn is_capture(directory: &Path) -> bool {
    let is_denied = |cause: io::Error| cause.kind() == io::ErrorKind::PermissionDenied;
    MANIFESTS.iter().any(|name| directory.join(name).try_exists().unwrap_or_else(is_denied))
}

/// Whether a capture has or could have a file of this name: a reader would take a new segment for
/// its own. Other names in a capture are the user's.
pub(crate) fn belongs_to_capture(path: &Path) -> bool {
    let Some((folder, name)) = path.parent().zip(path.file_name()) else { return false };
    let is_own = [&MANIFESTS[..], &[INDEX, "truth.zst"]].concat().iter().any(|own| name == *own)
        || path.extension().is_some_and(|extension| extension == "seg");
    let is_of_index = folder.ends_with(INDEX)
        && ["summary", "values", "objects"].iter().any(|own| name == *own)
        && folder.parent().is_some_and(is_capture);
    is_own && is_capture(folder) || is_of_index
}

/// Classic files have no signature, so their names must tell.
pub(crate) fn is_named_classic(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let extension = name.split('.').skip(1).filter(|part| !WRAPPERS.contains(part)).last();
    matches!(extension, Some("trace" | "kt"))
}

/// Finds a capture's file under any other name, such as a hard link's. `path` is a regular file.
pub(crate) fn has_signature(path: &Path) -> bool {
    let mut start = Vec::new();
    File::open(path).and_then(|file| file.take(16).read_to_end(&mut start)).is_ok()
        && SIGNATURES.iter().any(|signature| start.starts_with(signature))
}
