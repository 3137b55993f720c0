//! The `.kt` file: what the patched kernel did to page tables.

use std::io::Read;
use std::path::Path;

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::spool::Spool;
use super::{compressed, tag};
use crate::error::{At, Error, Result};

pub(super) const ENTRY_SIZE: usize = 13;
/// In variant A. In variant B a marker is as long as an entry.
pub(super) const MARKER_SIZE: usize = 16;
pub(super) const FRAME_BITS: u32 = 24;
pub(super) const PAGE_SET: u8 = 0xec;
pub(super) const PAGE_CLEARED: u8 = 0xfc;
const READ_SIZE: usize = 1 << 16;

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Entry {
    /// Its sequence number counted on past 64, or in variant A its position.
    pub number: u64,
    word: u64,
    pub pid: u32,
    magic: u32,
}

impl Entry {
    /// The kind of tag that goes with it.
    pub fn kind(&self) -> u64 {
        kind(self.magic as u8).expect("an entry is made only from a known byte")
    }

    pub fn is_huge(&self) -> bool {
        matches!(self.magic, 0x44 | 0x55 | 0x66)
    }

    pub fn frame(&self) -> u32 {
        (self.word % (1 << FRAME_BITS)) as u32
    }

    /// The number of its first 4 KiB page.
    pub fn page(&self) -> u64 {
        self.word >> FRAME_BITS << if self.is_huge() { 9 } else { 0 }
    }
}

fn kind(magic: u8) -> Option<u64> {
    match magic {
        PAGE_SET | 0x44 => Some(tag::PAGE_SET),
        PAGE_CLEARED | 0x22 | 0x33 | 0x55 | 0x66 => Some(tag::PAGE_FREED),
        0xed => Some(tag::TABLE_SET),
        0xfd => Some(tag::TABLE_FREED),
        _ => None,
    }
}

pub(super) struct KernelLog {
    pub dump: Spool<Entry>,
    pub live: Spool<Entry>,
    /// Variant B, whose live entries carry their tag's sequence number.
    pub numbered: bool,
    pub unreadable_bytes: u64,
    /// Entries of the dump that were unreadable. Live ones show as tags without an entry.
    pub lost_in_dump: u64,
    pub has_end: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Section {
    Before,
    Dump,
    Live,
}

pub(super) fn read(path: &Path) -> Result<KernelLog> {
    let mut contents = compressed::open(path, &|_| ()).at(path)?.contents;
    let log = KernelLog {
        dump: Spool::new()?,
        live: Spool::new()?,
        numbered: false,
        unreadable_bytes: 0,
        lost_in_dump: 0,
        has_end: false,
    };
    let mut parser = Parser { log, section: Section::Before, number: None, skipped: 0 };
    parser.run(&mut contents, path)?;
    if parser.section == Section::Before {
        let problem = "has none of the markers of a kernel log; \
                       move it away to read the trace without owners";
        return Err(Error::invalid(path, problem));
    }
    Ok(parser.log)
}

struct Parser {
    log: KernelLog,
    section: Section,
    number: Option<u64>,
    /// Unreadable bytes since the last entry.
    skipped: usize,
}

impl Parser {
    fn run(&mut self, contents: &mut dyn Read, path: &Path) -> Result<()> {
        let mut bytes = Vec::new();
        loop {
            let kept = bytes.len();
            let cut_short = compressed::read_some(contents, READ_SIZE, &mut bytes).at(path)?;
            let is_last = cut_short || bytes.len() < kept + READ_SIZE;
            let margin = if is_last { 0 } else { 2 * MARKER_SIZE };
            let mut used = 0;
            while used + margin < bytes.len() && !self.log.has_end {
                used += self.step(&bytes[used..])?;
            }
            if is_last || self.log.has_end {
                self.account_for_skipped();
                return Ok(());
            }
            bytes.drain(..used);
        }
    }

    /// Takes a marker, an entry or one unreadable byte, and returns its length.
    fn step(&mut self, bytes: &[u8]) -> Result<usize> {
        if let Some(length) = marker_length(bytes) {
            self.account_for_skipped();
            match bytes[0] {
                b'@' => {}
                b'#' => self.section = Section::Dump,
                b'&' => {
                    self.section = Section::Live;
                    self.log.numbered = length < MARKER_SIZE;
                }
                _ => self.log.has_end = self.section != Section::Before,
            }
            return Ok(length);
        }
        let size = self.entry_size();
        let starts_item = |bytes: &[u8]| {
            bytes
                .first()
                .is_none_or(|&magic| kind(magic).is_some() || marker_length(bytes).is_some())
        };
        // A known first byte proves little after unreadable ones, so the next must be known too.
        let is_entry = self.section != Section::Before
            && bytes.len() >= size
            && kind(bytes[0]).is_some()
            && bytes[4] == 0
            && (self.skipped == 0 || starts_item(&bytes[size..]));
        if !is_entry {
            self.skipped += usize::from(self.section != Section::Before);
            return Ok(1);
        }
        self.push(&bytes[..size])?;
        Ok(size)
    }

    fn push(&mut self, bytes: &[u8]) -> Result<()> {
        let missing = self.account_for_skipped();
        let pid = u32::read_from_prefix(&bytes[1..]).map_or(0, |(pid, _)| u32::from_le(pid));
        let word = u64::read_from_prefix(&bytes[5..]).map_or(0, |(word, _)| u64::from_le(word));
        let entry = Entry { number: 0, word, pid, magic: bytes[0].into() };
        if self.section == Section::Dump {
            return self.log.dump.push(entry);
        }
        let number = match (self.number, bytes.get(ENTRY_SIZE).map(|&byte| u64::from(byte))) {
            (None, Some(sequence)) => sequence % tag::SEQUENCES,
            (Some(previous), Some(sequence)) => tag::unwrap_sequence(previous, sequence),
            (previous, None) => previous.map_or(0, |previous| previous + 1) + missing,
        };
        self.number = Some(number);
        self.log.live.push(Entry { number, ..entry })
    }

    fn entry_size(&self) -> usize {
        ENTRY_SIZE + usize::from(self.section == Section::Live && self.log.numbered)
    }

    /// Returns how many entries the unreadable bytes would have held.
    fn account_for_skipped(&mut self) -> u64 {
        let skipped = std::mem::take(&mut self.skipped);
        let entries = skipped.div_ceil(self.entry_size()) as u64;
        self.log.unreadable_bytes += skipped as u64;
        if self.section == Section::Dump {
            self.log.lost_in_dump += entries;
        }
        entries
    }
}

fn marker_length(bytes: &[u8]) -> Option<usize> {
    let first = bytes.first().filter(|first| b"@#&$".contains(first))?;
    let length = bytes.iter().take(MARKER_SIZE).take_while(|&byte| byte == first).count();
    (length >= ENTRY_SIZE).then_some(length)
}
