//! Memory that a device shares with us. It changes unasked, so no reference into it is ever made.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::atomic::{Ordering, fence};

use memmap2::{MmapOptions, MmapRaw};

use crate::{Error, Result};

pub(crate) struct Mapping {
    pub file: File,
    memory: MmapRaw,
}

impl Mapping {
    /// `flags` are added to those of `open`. `advice` ends the message if it fails.
    pub fn open(
        path: &Path,
        offset: u64,
        size: u64,
        flags: i32,
        advice: &'static str,
    ) -> Result<Self> {
        let open = || {
            let file = OpenOptions::new().read(true).write(true).custom_flags(flags).open(path)?;
            let metadata = file.metadata()?;
            if metadata.is_file() && metadata.len() < offset + size {
                return Err(io::Error::other(format!("is shorter than {} bytes", offset + size)));
            }
            let memory = MmapOptions::new().offset(offset).len(size as usize).map_raw(&file)?;
            Ok(Self { file, memory })
        };
        open().map_err(|cause| Error::Device { path: path.into(), cause, advice })
    }

    /// # Panics
    /// Unless `count` aligned values lie inside the mapping from `offset` on.
    pub fn pointer<T>(&self, offset: u64, count: usize) -> *mut T {
        assert!(offset + (count * size_of::<T>()) as u64 <= self.memory.len() as u64);
        let pointer = self.memory.as_mut_ptr().wrapping_add(offset as usize).cast::<T>();
        assert!(pointer.is_aligned());
        pointer
    }

    /// One 64-bit read, ordered after the reads before it and before those after it.
    pub fn load(&self, offset: u64) -> u64 {
        fence(Ordering::SeqCst);
        // SAFETY: `pointer` checks the bounds and the alignment.
        let value = unsafe { self.pointer::<u64>(offset, 1).read_volatile() };
        fence(Ordering::Acquire);
        value
    }

    /// One 64-bit write, ordered after the writes before it.
    pub fn store(&self, offset: u64, value: u64) {
        fence(Ordering::SeqCst);
        // SAFETY: `pointer` checks the bounds and the alignment.
        unsafe { self.pointer::<u64>(offset, 1).write_volatile(value) }
    }

    pub fn read(&self, offset: u64, bytes: &mut [u8]) {
        let source = self.pointer::<u8>(offset, bytes.len());
        // SAFETY: `pointer` checks the bounds, and no slice lies in the mapping. Bytes that change
        // meanwhile are still bytes, and callers check for that afterwards.
        unsafe { source.copy_to_nonoverlapping(bytes.as_mut_ptr(), bytes.len()) }
    }

    pub fn write(&self, offset: u64, bytes: &[u8]) {
        let target = self.pointer::<u8>(offset, bytes.len());
        // SAFETY: `pointer` checks the bounds, and no slice lies in the mapping.
        unsafe { target.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) }
    }
}
