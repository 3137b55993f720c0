//! Stores the truth beside the records.

use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use hmtt_vm_abi::TRUTH_FILE;

use crate::job::{JobError, cannot};

pub fn create(capture: &Path) -> Result<Box<dyn Write + Send>, JobError> {
    let path = capture.join(TRUTH_FILE);
    let file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&path);
    let file = file.map_err(cannot(format!("create {}", path.display())))?;
    let mut encoder = zstd::Encoder::new(file, 1)?;
    encoder.include_checksum(true)?;
    Ok(Box::new(TruthWriter { encoder, path }))
}

/// Its errors name the file, and `flush` ends it.
struct TruthWriter {
    encoder: zstd::Encoder<'static, File>,
    path: PathBuf,
}

impl TruthWriter {
    fn failure(&self, cause: io::Error) -> io::Error {
        io::Error::new(cause.kind(), format!("cannot write {}: {cause}", self.path.display()))
    }
}

impl Write for TruthWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.encoder.write(bytes).map_err(|cause| self.failure(cause))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.encoder.do_finish().map_err(|cause| self.failure(cause))
    }
}

impl Drop for TruthWriter {
    fn drop(&mut self) {
        // Only a run that has failed leaves it unfinished, and has said why.
        let _ = self.flush();
    }
}
