//! Reads a capture's truth.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::Path;

use hmtt_vm_abi::{TRUTH_FILE, Truth};
use zerocopy::IntoBytes;
use zerocopy::little_endian::U64;

pub struct TruthFile {
    entries: BufReader<zstd::Decoder<'static, BufReader<File>>>,
    next: u64,
}

impl TruthFile {
    pub fn open(capture: &Path) -> io::Result<Option<Self>> {
        let path = capture.join(TRUTH_FILE);
        if !path.is_file() {
            return Ok(None);
        }
        let entries = BufReader::with_capacity(1 << 17, zstd::Decoder::new(File::open(path)?)?);
        Ok(Some(Self { entries, next: 0 }))
    }

    /// `index` must grow from call to call. `None` past the end, which a killed run leaves short.
    pub fn at(&mut self, index: u64) -> io::Result<Option<Truth>> {
        let mut words = [U64::ZERO; 2];
        while self.next <= index {
            match self.entries.read_exact(words.as_mut_bytes()) {
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(None),
                outcome => outcome?,
            }
            self.next += 1;
        }
        Ok(Some(Truth::from_words(words.map(U64::get))))
    }

    /// The checksum comes last.
    pub fn verify(mut self) -> io::Result<()> {
        self.at(u64::MAX - 1).map(drop)
    }
}
