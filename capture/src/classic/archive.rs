//! Archives, in which classic files are published. They are told apart, and not read: a trace has
//! no signature, so an archive's headers would pass for records.

use std::io::Read;
use std::path::{Path, PathBuf};

use super::compressed;
use crate::error::{Error, Result};

/// Where a tar file's first header has its signature.
const TAR_SIGNATURE: usize = 257;
const EXTENSIONS: [&str; 7] = ["tar", "tar.gz", "tgz", "tar.xz", "tar.zst", "tar.bz2", "zip"];

/// Goes by the contents of `path`, which is a regular file.
pub(crate) fn refuse(path: &Path) -> Result<()> {
    let mut start = Vec::new();
    // Whoever reads the file meets any error again, and reports it.
    _ = compressed::open(path, &|_| ())
        .and_then(|opened| opened.contents.take(512).read_to_end(&mut start));
    let (kind, command) = match start[..] {
        [b'P', b'K', 3, 4, ..] => ("a zip archive", "unzip"),
        [b'7', b'z', 0xbc, 0xaf, 0x27, 0x1c, ..] => ("a 7z archive", "7z x"),
        [b'B', b'Z', b'h', _, b'1', b'A', b'Y', ..] => ("compressed with bzip2", "bunzip2"),
        _ if start.get(TAR_SIGNATURE..).is_some_and(|rest| rest.starts_with(b"ustar")) => {
            ("a tar archive", "tar -xf")
        }
        _ => return Ok(()),
    };
    let problem = format!(
        "is {kind}: unpack it first, with `{command}`, and put X.trace and X.kt in one folder"
    );
    Err(Error::invalid(path, problem))
}

/// An archive that by its name holds the kernel's log for `trace`.
pub(super) fn of_log(trace: &Path) -> Option<PathBuf> {
    let log = compressed::plain_name(trace).with_extension("kt");
    EXTENSIONS
        .into_iter()
        .map(|extension| log.with_added_extension(extension))
        .find(|it| it.exists())
}
