//! A queue of encoded events: the oldest in memory, and the overflow in a file used as a ring.

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use zerocopy::IntoBytes;

use super::error::Error;

/// A batch ends with the event that takes it past this size.
pub(super) const BATCH_BYTES: usize = 256 << 10;
/// Enough that a healthy link never makes the machine under test write to disk.
const MEMORY_BYTES: usize = 4 << 20;

#[derive(Default)]
pub(super) struct Batch {
    pub count: u32,
    pub encoded: Vec<u8>,
}

impl Batch {
    fn join(&mut self, later: &mut Self) {
        self.count += std::mem::take(&mut later.count);
        self.encoded.append(&mut later.encoded);
    }
}

pub(super) struct Spool {
    memory: VecDeque<Batch>,
    memory_bytes: usize,
    folder: PathBuf,
    file: File,
    size: u64,
    /// The bytes in the file, counted without wrapping. All are newer than those in memory.
    stored: Range<u64>,
}

impl Spool {
    pub fn new(folder: &Path, size: u64) -> Result<Self, Error> {
        let folder = folder.to_owned();
        match tempfile::tempfile_in(&folder) {
            Ok(file) => Ok(Self {
                memory: VecDeque::new(),
                memory_bytes: 0,
                folder,
                file,
                size,
                stored: 0..0,
            }),
            Err(cause) => Err(Error::Spool { folder, cause }),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.memory.is_empty() && self.stored.is_empty()
    }

    /// Takes the batch if there is room. A full disk is a full spool.
    pub fn offer(&mut self, batch: &mut Batch) -> bool {
        if !self.stored.is_empty() || self.memory_bytes >= MEMORY_BYTES {
            let stored = self.store(batch);
            return stored.inspect_err(|cause| log::debug!("the spool: {cause}")).is_ok();
        }
        self.memory_bytes += batch.encoded.len();
        match self.memory.back_mut() {
            Some(last) if last.encoded.len() < BATCH_BYTES => last.join(batch),
            _ => self.memory.push_back(std::mem::take(batch)),
        }
        true
    }

    /// The oldest events, which may be none.
    pub fn take(&mut self) -> Result<Batch, Error> {
        if let Some(batch) = self.memory.pop_front() {
            self.memory_bytes -= batch.encoded.len();
            return Ok(batch);
        }
        self.load().map_err(|cause| Error::Spool { folder: self.folder.clone(), cause })
    }

    fn store(&mut self, batch: &Batch) -> io::Result<()> {
        let header = [batch.count, batch.encoded.len() as u32];
        let bytes = [header.as_bytes(), &batch.encoded].concat();
        if self.stored.end - self.stored.start + bytes.len() as u64 > self.size {
            return Err(io::ErrorKind::StorageFull.into());
        }
        let (offset, fits) = self.place(self.stored.end, bytes.len());
        self.file.write_all_at(&bytes[..fits], offset)?;
        self.file.write_all_at(&bytes[fits..], 0)?;
        self.stored.end += bytes.len() as u64;
        Ok(())
    }

    fn load(&mut self) -> io::Result<Batch> {
        let mut batch = Batch::default();
        while !self.stored.is_empty() && batch.encoded.len() < BATCH_BYTES {
            let mut header = [0u32; 2];
            self.read(header.as_mut_bytes())?;
            let [count, length] = header;
            let mut next = Batch { count, encoded: vec![0; length as usize] };
            self.read(&mut next.encoded)?;
            batch.join(&mut next);
        }
        if self.stored.is_empty() && self.stored.end > 0 {
            self.stored = 0..0;
            self.file.set_len(0)?;
        }
        Ok(batch)
    }

    fn read(&mut self, bytes: &mut [u8]) -> io::Result<()> {
        let (offset, fits) = self.place(self.stored.start, bytes.len());
        self.stored.start += bytes.len() as u64;
        self.file.read_exact_at(&mut bytes[..fits], offset)?;
        self.file.read_exact_at(&mut bytes[fits..], 0)
    }

    /// The offset of `position`, and how many of `length` bytes lie before the file wraps.
    fn place(&self, position: u64, length: usize) -> (u64, usize) {
        let offset = position % self.size;
        (offset, (self.size - offset).min(length as u64) as usize)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_leave_in_order_and_the_file_stays_within_its_bound() {
        let size = 1_000_003;
        let mut spool = Spool::new(&std::env::temp_dir(), size).unwrap();
        let mut random = fastrand::Rng::with_seed(1);
        let (mut offered, mut taken, mut refusals, mut wrapped) = (vec![], vec![], 0, false);
        for _ in 0..900 {
            let encoded = vec![random.u8(..); random.usize(1..60_000)];
            if spool.offer(&mut Batch { count: encoded.len() as u32, encoded: encoded.clone() }) {
                offered.extend(encoded);
            } else {
                refusals += 1;
                let batch = spool.take().unwrap();
                assert_eq!(batch.count as usize, batch.encoded.len());
                taken.extend(batch.encoded);
            }
            wrapped |= spool.stored.end > 2 * size;
            assert!(spool.file.metadata().unwrap().len() <= size);
        }
        while !spool.is_empty() {
            taken.extend(spool.take().unwrap().encoded);
        }
        assert!(refusals > 0 && wrapped && taken == offered);
        assert_eq!(spool.file.metadata().unwrap().len(), 0);
    }
}
