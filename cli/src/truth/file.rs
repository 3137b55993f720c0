//! `truth.zst` in a capture: two little-endian words for each bus record, in the records' order.

use std::fs::OpenOptions;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

const NAME: &str = "truth.zst";

pub fn create(capture: &Path) -> io::Result<Box<dyn Write + Send>> {
    let file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(capture.join(NAME));
    let mut encoder = zstd::Encoder::new(file?, 1)?;
    encoder.include_checksum(true)?;
    Ok(Box::new(encoder.auto_finish()))
}
