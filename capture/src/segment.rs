//! Appends blocks to one stream's segment files.

use std::fs::{File, OpenOptions};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use zerocopy::{FromZeros, IntoBytes};

use crate::error::At;
use crate::frame::{BLOCK_MAGIC, Encoded, Header, INDEX_MAGIC};
use crate::manifest::Totals;
use crate::{Error, Result, Stream};

const SEGMENT_BYTES: u64 = 256 << 20;
const SEGMENT_BLOCKS: usize = 1 << 13;

pub(crate) struct SegmentWriter {
    directory: PathBuf,
    stream: Stream,
    number: u32,
    path: PathBuf,
    file: File,
    headers: Vec<Header>,
    segment_bytes: u64,
    /// After a failed write the file ends in part of a block, and nothing may follow it.
    failed: bool,
    pub totals: Totals,
    pub bytes: u64,
}

pub(crate) fn create_private(path: &Path) -> Result<File> {
    OpenOptions::new().write(true).create_new(true).mode(0o600).open(path).at(path)
}

impl SegmentWriter {
    pub fn create(directory: &Path, stream: Stream) -> Result<Self> {
        let path = stream.segment_path(directory, 0);
        Ok(Self {
            directory: directory.into(),
            stream,
            number: 0,
            file: create_private(&path)?,
            path,
            headers: Vec::new(),
            segment_bytes: 0,
            failed: false,
            totals: Totals::default(),
            bytes: 0,
        })
    }

    pub fn append(&mut self, block: &Encoded) -> Result<()> {
        if self.segment_bytes >= SEGMENT_BYTES || self.headers.len() >= SEGMENT_BLOCKS {
            self.seal()?;
            self.number += 1;
            self.path = self.stream.segment_path(&self.directory, self.number);
            self.failed = true;
            self.file = create_private(&self.path)?;
            self.failed = false;
            self.segment_bytes = 0;
        }
        let header = Header {
            magic: BLOCK_MAGIC,
            count: block.count.into(),
            first: self.totals.count.into(),
            lost: self.totals.lost.into(),
            start: block.start.into(),
            end: block.end.into(),
            ..Header::new_zeroed()
        };
        let header = self.write_frame(header, &block.payload)?;
        self.headers.push(header);
        self.totals.count += u64::from(block.count);
        Ok(())
    }

    /// Ends the segment with its index, and the index's header again so that it can be found.
    pub fn seal(&mut self) -> Result<()> {
        let headers = std::mem::take(&mut self.headers);
        let header = Header { magic: INDEX_MAGIC, ..Header::new_zeroed() };
        let header = self.write_frame(header, headers.as_bytes())?;
        self.write(header.as_bytes())
    }

    fn write_frame(&mut self, header: Header, payload: &[u8]) -> Result<Header> {
        let length = (payload.len() as u32).into();
        let header = Header { length, payload_crc: crc32c::crc32c(payload).into(), ..header };
        let header = header.sealed();
        self.write(header.as_bytes())?;
        self.write(payload)?;
        Ok(header)
    }

    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        if self.failed {
            return Err(Error::invalid(&self.path, "an earlier write failed"));
        }
        self.file.write_all(bytes).inspect_err(|_| self.failed = true).at(&self.path)?;
        self.segment_bytes += bytes.len() as u64;
        self.bytes += bytes.len() as u64;
        Ok(())
    }
}
