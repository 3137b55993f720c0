//! `truth.zst` in a capture: two little-endian words for each bus record, in the records' order.

use std::fs::{File, OpenOptions};
use std::io::{self, BufReader, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use hmtt_protocol::plugin::Truth;

const NAME: &str = "truth.zst";

pub fn create(capture: &Path) -> Result<Box<dyn Write + Send>> {
    let path = capture.join(NAME);
    let file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&path);
    let file = file.with_context(|| format!("cannot create {}", path.display()))?;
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

pub struct TruthFile {
    entries: BufReader<zstd::Decoder<'static, BufReader<File>>>,
    next: u64,
}

impl TruthFile {
    pub fn open(capture: &Path) -> io::Result<Option<Self>> {
        let path = capture.join(NAME);
        if !path.is_file() {
            return Ok(None);
        }
        let entries = BufReader::with_capacity(1 << 17, zstd::Decoder::new(File::open(path)?)?);
        Ok(Some(Self { entries, next: 0 }))
    }

    /// `index` must grow from call to call. `None` past the end, which a killed run leaves short.
    pub fn at(&mut self, index: u64) -> io::Result<Option<Truth>> {
        let mut words = [[0; 8]; 2];
        while self.next <= index {
            match self.entries.read_exact(words.as_flattened_mut()) {
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(None),
                outcome => outcome?,
            }
            self.next += 1;
        }
        Ok(Some(Truth::from_words(words.map(u64::from_le_bytes))))
    }

    /// The checksum comes last.
    pub fn verify(mut self) -> io::Result<()> {
        self.at(u64::MAX - 1).map(drop)
    }
}
