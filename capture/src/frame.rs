//! The bytes around a block: its header, and the trailer that ends a sealed segment.

use std::path::{Path, PathBuf};

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

/// Of the format that is written. Every earlier one is read.
pub(crate) const VERSION: u64 = 4;
/// The most records or events that one block holds.
pub const BLOCK_RECORDS: usize = 1 << 16;
pub(crate) const BLOCK_MAGIC: [u8; 4] = *b"HMTb";
pub(crate) const INDEX_MAGIC: [u8; 4] = *b"HMTi";
/// Bounds what a reader allocates for one block, before or after decompression.
pub(crate) const MAX_PAYLOAD: usize = 8 << 20;
/// Bounds the items and the losses of a stream, so that sums of them cannot overflow.
pub(crate) const MAX_COUNT: u64 = 1 << 60;
pub(crate) const HEADER_SIZE: usize = size_of::<Header>();

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stream {
    Bus,
    Events,
    /// A block for each block of records that has any.
    Details,
    /// How much was used of each fetched line, which is known only long after its record.
    Uses,
}

impl Stream {
    pub(crate) fn items(self) -> &'static str {
        match self {
            Self::Bus => "records",
            Self::Events => "events",
            Self::Details => "records' details",
            Self::Uses => "records' bytes used",
        }
    }

    fn prefix(self) -> &'static str {
        match self {
            Self::Bus => "bus-",
            Self::Events => "events-",
            Self::Details => "details-",
            Self::Uses => "uses-",
        }
    }

    pub(crate) fn segment_path(self, directory: &Path, number: u32) -> PathBuf {
        directory.join(format!("{}{number:06}.seg", self.prefix()))
    }

    pub(crate) fn segment_number(self, name: &str) -> Option<u32> {
        name.strip_prefix(self.prefix())?.strip_suffix(".seg")?.parse().ok()
    }
}

/// One block's contents, ready to be stored.
#[derive(Default)]
pub(crate) struct Encoded {
    pub payload: Vec<u8>,
    pub count: u32,
    pub start: u64,
    pub end: u64,
}

/// Stands before a block, and before a segment's index, whose payload is all its blocks' headers.
#[derive(Clone, Copy, PartialEq, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub(crate) struct Header {
    pub magic: [u8; 4],
    pub length: U32,
    pub count: U32,
    pub payload_crc: U32,
    /// The number of the block's first item in its stream.
    pub first: U64,
    /// All that the stream lost before this block, so that the figure survives a lost block.
    pub lost: U64,
    pub start: U64,
    pub end: U64,
    pub crc: U32,
}

impl Header {
    fn checksum(&self) -> u32 {
        crc32c::crc32c(&self.as_bytes()[..HEADER_SIZE - size_of::<U32>()])
    }

    pub fn sealed(mut self) -> Self {
        self.crc = self.checksum().into();
        self
    }

    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let (header, _) = Self::read_from_prefix(bytes).ok()?;
        let sound = matches!(header.magic, BLOCK_MAGIC | INDEX_MAGIC)
            && header.length.get() as usize <= MAX_PAYLOAD
            && header.count.get() as usize <= BLOCK_RECORDS
            && header.first.get().max(header.lost.get()) < MAX_COUNT
            && header.crc.get() == header.checksum();
        sound.then_some(header)
    }

    /// The header's size and its payload's.
    pub fn extent(&self) -> u64 {
        HEADER_SIZE as u64 + u64::from(self.length.get())
    }
}
