//! Finds a stream's blocks, and accounts for those that are not there.
//!
//! A sealed segment lists its blocks at its end. Any other is walked from header to header, and
//! past a bad header by searching for the next good one. Every header says how many items precede
//! its block, so a hole's size is exact however the hole came about.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use crate::error::At;
use crate::frame::{HEADER_SIZE, Header, INDEX_MAGIC};
use crate::manifest::Totals;
use crate::{Damage, Result, Stream};

/// A run of records or events that is decoded as a whole.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Block {
    /// The number of its first record or event in the stream, as it was written.
    pub first: u64,
    pub count: u32,
    /// How many were lost between the previous block and this one, by the card or to damage.
    pub lost_before: u64,
    /// Bounds on its times: cycles for bus records, nanoseconds for events. For details, the
    /// numbers of their first and last record.
    pub start: u64,
    pub end: u64,
    pub(crate) segment: u32,
    pub(crate) offset: u64,
    pub(crate) length: u32,
}

pub(crate) struct Index {
    stream: Stream,
    directory: PathBuf,
    pub blocks: Vec<Block>,
    pub damage: Vec<Damage>,
    /// Everything lost, including what no block follows.
    pub lost: u64,
    /// Where the search goes on.
    segment: u32,
    offset: u64,
    sealed: bool,
    expected: Totals,
    /// Damage whose cost the next good header will tell.
    unpriced: Option<usize>,
}

impl Index {
    pub fn new(directory: &Path, stream: Stream) -> Self {
        Self {
            stream,
            directory: directory.into(),
            blocks: Vec::new(),
            damage: Vec::new(),
            lost: 0,
            segment: 0,
            offset: 0,
            sealed: false,
            expected: Totals::default(),
            unpriced: None,
        }
    }

    /// Takes in what has been appended since the last call.
    pub fn extend(&mut self, growing: bool) -> Result<()> {
        loop {
            // The writer seals a segment before it starts the next, so look for that one first.
            let next = if growing { self.following() } else { self.any_later()? };
            let path = self.path();
            match File::open(&path) {
                Ok(file) => self.search(&file, growing && next.is_none()).at(&path)?,
                Err(cause) if cause.kind() == io::ErrorKind::NotFound => self.note("is missing"),
                Err(cause) => return Err(cause).at(&path),
            }
            let Some(next) = next else { return Ok(()) };
            if next > self.segment + 1 {
                self.segment += 1;
                self.note("is missing");
            }
            (self.segment, self.offset, self.sealed) = (next, 0, false);
        }
    }

    /// Compares what was found with what the writer counted in the end.
    pub fn close(&mut self, totals: Totals) {
        if self.sealed && self.unpriced.is_none() && totals.count > self.expected.count {
            self.segment += 1;
            self.note("is missing");
        } else if !self.sealed && self.unpriced.is_none() {
            self.note("is cut short");
        }
        self.advance(totals);
    }

    fn path(&self) -> PathBuf {
        self.stream.segment_path(&self.directory, self.segment)
    }

    fn following(&self) -> Option<u32> {
        let next = self.segment.checked_add(1)?;
        self.stream.segment_path(&self.directory, next).exists().then_some(next)
    }

    fn any_later(&self) -> Result<Option<u32>> {
        if let Some(next) = self.following() {
            return Ok(Some(next));
        }
        let names = fs::read_dir(&self.directory).at(&self.directory)?.flatten();
        let numbers = names.filter_map(|e| self.stream.segment_number(e.file_name().to_str()?));
        Ok(numbers.filter(|&number| number > self.segment).min())
    }

    fn search(&mut self, file: &File, growing: bool) -> io::Result<()> {
        let size = file.metadata()?.len();
        if self.offset == 0
            && let Some(headers) = stored_index(file, size)?
        {
            headers.iter().for_each(|header| self.accept(header));
            (self.offset, self.sealed) = (size, true);
        }
        let was_complete = self.offset == 0 && !growing;
        while !self.sealed && self.offset < size {
            match header_at(file, self.offset, size)? {
                Some(header) if header.magic == INDEX_MAGIC => {
                    self.sealed = true;
                    if was_complete {
                        self.note("has a damaged index, which was rebuilt");
                    }
                }
                Some(header) if self.offset + header.extent() <= size => self.accept(&header),
                _ if growing => break,
                None if self.offset + HEADER_SIZE as u64 <= size => {
                    self.note(&format!("has a damaged block header at byte {}", self.offset));
                    self.offset = next_header(file, self.offset + 1, size)?;
                }
                _ => {
                    self.note(&format!("is cut short in the block at byte {}", self.offset));
                    self.offset = size;
                }
            }
        }
        Ok(())
    }

    fn accept(&mut self, header: &Header) {
        let offset = self.offset;
        self.offset += header.extent();
        let (first, count) = (header.first.get(), header.count.get());
        if first < self.expected.count {
            return self.note(&format!("has a block out of order at byte {offset}"));
        }
        let lost_before = self.advance(Totals { count: first, lost: header.lost.get() });
        self.expected.count += u64::from(count);
        let (start, end, length) = (header.start.get(), header.end.get(), header.length.get());
        let segment = self.segment;
        self.blocks.push(Block { first, count, lost_before, start, end, segment, offset, length });
    }

    /// Moves on to `totals`, and returns what was lost on the way.
    fn advance(&mut self, totals: Totals) -> u64 {
        let missing = totals.count.saturating_sub(self.expected.count);
        if missing > 0 && self.unpriced.is_none() {
            self.note("follows blocks that are missing");
        }
        if let Some(damage) = self.unpriced.take() {
            self.damage[damage].count = missing;
        }
        let lost = missing.saturating_add(totals.lost.saturating_sub(self.expected.lost));
        self.lost = self.lost.saturating_add(lost);
        self.expected = totals;
        lost
    }

    fn note(&mut self, problem: &str) {
        let (path, problem) = (self.path(), format!("the segment {problem}"));
        if self.damage.last().is_none_or(|last| last.path != path || last.problem != problem) {
            self.damage.push(Damage { path, problem, stream: Some(self.stream), count: 0 });
            self.unpriced = Some(self.damage.len() - 1);
        }
    }
}

fn header_at(file: &File, offset: u64, size: u64) -> io::Result<Option<Header>> {
    if offset + HEADER_SIZE as u64 > size {
        return Ok(None);
    }
    let mut bytes = [0; HEADER_SIZE];
    file.read_exact_at(&mut bytes, offset)?;
    Ok(Header::parse(&bytes))
}

/// The headers that a sealed segment lists, if the list is whole and fits the file.
fn stored_index(file: &File, size: u64) -> io::Result<Option<Vec<Header>>> {
    let trailer_offset = size.saturating_sub(HEADER_SIZE as u64);
    let trailer = header_at(file, trailer_offset, size)?;
    let Some(trailer) = trailer.filter(|t| t.magic == INDEX_MAGIC && t.extent() <= trailer_offset)
    else {
        return Ok(None);
    };
    let mut bytes = vec![0; trailer.extent() as usize];
    let blocks_end = trailer_offset - trailer.extent();
    file.read_exact_at(&mut bytes, blocks_end)?;
    let (front, list) = bytes.split_at(HEADER_SIZE);
    let headers: Option<Vec<Header>> = list.chunks(HEADER_SIZE).map(Header::parse).collect();
    Ok(headers.filter(|headers| {
        Header::parse(front) == Some(trailer)
            && headers.iter().map(Header::extent).sum::<u64>() == blocks_end
    }))
}

/// The offset of the first good header from `offset` on, or else `size`.
fn next_header(file: &File, mut offset: u64, size: u64) -> io::Result<u64> {
    let mut bytes = vec![0; 1 << 16];
    while offset + HEADER_SIZE as u64 <= size {
        let length = bytes.len().min((size - offset) as usize);
        file.read_exact_at(&mut bytes[..length], offset)?;
        let mut candidates = bytes[..length].windows(HEADER_SIZE);
        match candidates.position(|bytes| bytes[0] == b'H' && Header::parse(bytes).is_some()) {
            Some(found) => return Ok(offset + found as u64),
            None => offset += (length - HEADER_SIZE + 1) as u64,
        }
    }
    Ok(size)
}
