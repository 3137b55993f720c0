//! Reads a capture's truth.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::Path;

use hmtt_vm_abi::{Definition, TRUTH_FILE};
use zerocopy::IntoBytes;
use zerocopy::little_endian::U64;

pub struct TruthFile {
    entries: BufReader<zstd::Decoder<'static, BufReader<File>>>,
    next: u64,
}

impl TruthFile {
    pub fn exists(capture: &Path) -> bool {
        capture.join(TRUTH_FILE).is_file()
    }

    pub fn open(capture: &Path) -> io::Result<Self> {
        let decoder = zstd::Decoder::new(File::open(capture.join(TRUTH_FILE))?)?;
        Ok(Self { entries: BufReader::with_capacity(1 << 17, decoder), next: 0 })
    }

    /// `None` at the end, which a killed run leaves short.
    fn entry(&mut self) -> io::Result<Option<[u64; 2]>> {
        let mut words = [U64::ZERO; 2];
        match self.entries.read_exact(words.as_mut_bytes()) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(None),
            outcome => outcome.map(|()| Some(words.map(U64::get))),
        }
    }

    /// The words of a record. `index` must grow from call to call.
    pub fn at(&mut self, index: u64) -> io::Result<Option<[u64; 2]>> {
        while let Some(words) = self.entry()? {
            if Definition::bytes_of(words).is_none() {
                self.next += 1;
                if self.next > index {
                    return Ok(Some(words));
                }
            }
        }
        Ok(None)
    }

    /// Reads all of the file, and so checks its checksum too.
    pub fn legend(mut self) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        while let Some(words) = self.entry()? {
            bytes.extend(Definition::bytes_of(words).into_iter().flatten());
        }
        Ok(bytes)
    }
}
