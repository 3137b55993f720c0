//! A file of values, each encoded, checksummed and found by its extent.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Extent {
    offset: u64,
    length: u64,
    crc: u32,
    is_compressed: bool,
}

pub(crate) struct Store {
    file: File,
    length: u64,
    /// Worth it only for a file that is kept.
    compresses: bool,
    buffer: Vec<u8>,
}

impl Store {
    pub fn new(file: File, compresses: bool) -> Self {
        Self { file, length: 0, compresses, buffer: Vec::new() }
    }

    /// For reading while this one is written.
    pub fn try_clone(&self) -> io::Result<Self> {
        Ok(Self::new(self.file.try_clone()?, self.compresses))
    }

    pub fn put(&mut self, value: &(impl Serialize + ?Sized)) -> io::Result<Extent> {
        self.buffer.clear();
        let buffer = postcard::to_extend(value, std::mem::take(&mut self.buffer));
        self.buffer = buffer.map_err(io::Error::other)?;
        if self.compresses {
            self.buffer = zstd::bulk::compress(&self.buffer, 1)?;
        }
        self.file.write_all_at(&self.buffer, self.length)?;
        let (offset, length) = (self.length, self.buffer.len() as u64);
        self.length += length;
        Ok(Extent {
            offset,
            length,
            crc: crc32c::crc32c(&self.buffer),
            is_compressed: self.compresses,
        })
    }

    /// `None` if it is damaged.
    pub fn get<T: DeserializeOwned>(&self, extent: Extent) -> Option<T> {
        let mut bytes = vec![0; extent.length as usize];
        self.file.read_exact_at(&mut bytes, extent.offset).ok()?;
        if crc32c::crc32c(&bytes) != extent.crc {
            return None;
        }
        if extent.is_compressed {
            let size = zstd::zstd_safe::get_frame_content_size(&bytes).ok()??;
            bytes = zstd::bulk::decompress(&bytes, size as usize).ok()?;
        }
        postcard::from_bytes(&bytes).ok()
    }
}
