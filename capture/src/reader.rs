//! Opens a capture's directory, follows it while it grows, and decodes its blocks.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use hmtt_files::Folder;
use hmtt_protocol::BusRecord;
use hmtt_protocol::event::Event;

use crate::classic::InPlace;
use crate::codec::{BusDecoder, DetailDecoder, EventDecoder, UseDecoder};
use crate::details::{Detail, Details};
use crate::error::{Damage, Result};
use crate::frame::{HEADER_SIZE, Header, Stream};
use crate::index::{Block, Index};
use crate::manifest::{Manifest, Stored, Totals};

pub struct Capture {
    directory: PathBuf,
    stored: Stored,
    manifest_damage: Option<Damage>,
    bus: Index,
    events: Index,
    details: Index,
    uses: Index,
    being_written: bool,
    /// A lock that asks the writer not to hold records back.
    following: Option<File>,
    /// For another tool's trace: the folder that holds what was converted, and what was not.
    scratch: Option<Folder>,
    in_place: Option<InPlace>,
}

impl Capture {
    /// Another tool's trace, of which `scratch` holds all that is not read in place.
    pub(crate) fn open_converted(scratch: Folder, in_place: Option<InPlace>) -> Result<Self> {
        let converted = Self::open_directory(scratch.path())?;
        Ok(Self { scratch: Some(scratch), in_place, ..converted })
    }

    pub(crate) fn open_directory(directory: &Path) -> Result<Self> {
        let being_written = has_writer(directory);
        let (stored, manifest_damage) = Stored::load(directory)?;
        let mut capture = Self {
            directory: directory.into(),
            stored,
            manifest_damage,
            bus: Index::new(directory, Stream::Bus),
            events: Index::new(directory, Stream::Events),
            details: Index::new(directory, Stream::Details),
            uses: Index::new(directory, Stream::Uses),
            being_written,
            following: None,
            scratch: None,
            in_place: None,
        };
        capture.extend()?;
        Ok(capture)
    }

    /// Takes in the blocks written since the last call, and says whether there were any. From the
    /// first call on, the writer stores records within milliseconds of their arrival.
    pub fn refresh(&mut self) -> Result<bool> {
        if !self.being_written {
            return Ok(false);
        }
        if self.following.is_none() {
            let path = Stream::Bus.segment_path(&self.directory, 0);
            self.following = File::open(path).ok().filter(|file| file.try_lock_shared().is_ok());
        }
        let details = self.details.blocks.len();
        let known = self.bus.blocks.len() + self.events.blocks.len();
        if !has_writer(&self.directory) {
            self.being_written = false;
            (self.stored, self.manifest_damage) = Stored::load(&self.directory)?;
        }
        self.extend()?;
        if self.being_written && self.details.blocks.len() > details {
            self.stored.manifest.details = Stored::load(&self.directory)?.0.manifest.details;
        }
        Ok(self.bus.blocks.len() + self.events.blocks.len() > known)
    }

    fn extend(&mut self) -> Result<()> {
        self.being_written &= !self.stored.manifest.finished;
        self.bus.extend(self.being_written)?;
        self.events.extend(self.being_written)?;
        if self.has(Stream::Details, self.stored.detailed) {
            self.details.extend(self.being_written)?;
        }
        if self.has(Stream::Uses, self.stored.uses) {
            self.uses.extend(self.being_written)?;
        }
        if self.stored.manifest.finished {
            self.stored.detailed.into_iter().for_each(|totals| self.details.close(totals));
            self.stored.uses.into_iter().for_each(|totals| self.uses.close(totals));
            self.bus.close(self.stored.bus);
            self.events.close(self.stored.events);
        }
        Ok(())
    }

    /// The manifest of an unfinished capture may have been read before the first was written.
    fn has(&self, stream: Stream, totals: Option<Totals>) -> bool {
        match self.stored.manifest.finished {
            true => totals.is_some(),
            false => stream.segment_path(&self.directory, 0).exists(),
        }
    }

    /// Whether a writer had the capture open at the last `open` or `refresh`.
    pub fn is_being_written(&self) -> bool {
        self.being_written
    }

    /// Where files that belong with the capture go. `None` for another tool's trace.
    pub fn directory(&self) -> Option<&Path> {
        self.scratch.is_none().then_some(&self.directory)
    }

    /// The version of the format that it was written in.
    pub fn format(&self) -> u64 {
        self.stored.version
    }

    pub fn manifest(&self) -> &Manifest {
        &self.stored.manifest
    }

    pub fn bus_blocks(&self) -> &[Block] {
        self.in_place.as_ref().map_or(&self.bus.blocks, |trace| &trace.blocks)
    }

    pub fn event_blocks(&self) -> &[Block] {
        &self.events.blocks
    }

    /// Records that no block holds. A block that turns out to be damaged adds to them.
    pub fn lost_records(&self) -> u64 {
        self.in_place.as_ref().map_or(self.bus.lost, |trace| trace.lost)
    }

    /// Events lost to damage, or from a classic trace. The daemon's losses are `Loss` events.
    pub fn lost_events(&self) -> u64 {
        self.events.lost
    }

    /// The damage that shows without decoding. Its counts of records and events are part of the two
    /// above.
    pub fn damage(&self) -> impl Iterator<Item = &Damage> {
        let streams = [&self.bus, &self.events, &self.details, &self.uses];
        self.manifest_damage.iter().chain(streams.into_iter().flat_map(|index| &index.damage))
    }

    /// A decoder for one thread.
    pub fn reader(&self) -> Reader<'_> {
        Reader {
            capture: self,
            files: Default::default(),
            bytes: Vec::new(),
            bus: BusDecoder::default(),
            events: EventDecoder::default(),
            details: DetailDecoder::default(),
            uses: UseDecoder::default(),
        }
    }
}

/// A writer locks the directory for as long as it lives.
fn has_writer(directory: &Path) -> bool {
    File::open(directory).is_ok_and(|directory| {
        matches!(directory.try_lock_shared(), Err(std::fs::TryLockError::WouldBlock))
    })
}

pub struct Reader<'a> {
    capture: &'a Capture,
    /// For each stream, the segment last read.
    files: [Option<(u32, File)>; 4],
    bytes: Vec<u8>,
    bus: BusDecoder,
    events: EventDecoder,
    details: DetailDecoder,
    uses: UseDecoder,
}

impl Reader<'_> {
    /// Replaces `records` with those of `bus_blocks()[number]`; with none if it is damaged.
    pub fn bus(&mut self, number: usize, records: &mut Vec<BusRecord>) -> Result<(), Damage> {
        let block = &self.capture.bus_blocks()[number];
        if let Some(trace) = &self.capture.in_place {
            return trace.read(block, &mut self.bytes, records);
        }
        self.load(Stream::Bus, block)
            .and_then(|()| {
                self.bus.decode(&self.bytes[HEADER_SIZE..], block.count as usize, records)
            })
            .inspect_err(|_| records.clear())
            .map_err(|cause| self.damage(Stream::Bus, block, &cause))
    }

    /// Replaces `details` with those of `bus_blocks()[number]`, as far as they are `wanted`,
    /// and without those that are damaged, which cost no record.
    pub fn details(
        &mut self,
        number: usize,
        wanted: &[Detail],
        details: &mut Details,
    ) -> Result<(), Damage> {
        details.clear();
        let records = &self.capture.bus_blocks()[number];
        let outcome = self.own_details(records, wanted, details);
        if wanted.contains(&Detail::BytesUsed) {
            self.uses(records, &mut details.bytes_used)?;
        }
        outcome
    }

    fn uses(&mut self, records: &Block, column: &mut Vec<Option<u8>>) -> Result<(), Damage> {
        let (blocks, end) =
            (&self.capture.uses.blocks, |it: &Block| it.first + u64::from(it.count));
        let later = &blocks[blocks.partition_point(|block| end(block) <= records.first)..];
        for block in later.iter().take_while(|block| block.first < end(records)) {
            let skipped =
                |own: &Block, other: &Block| other.first.saturating_sub(own.first) as usize;
            column.resize(records.count as usize, None);
            self.load(Stream::Uses, block)
                .and_then(|()| {
                    let uses =
                        self.uses.decode(&self.bytes[HEADER_SIZE..], block.count as usize)?;
                    let places = column[skipped(records, block)..].iter_mut();
                    for (place, &used) in places.zip(&uses[skipped(block, records)..]) {
                        *place = match used {
                            1..=64 => Some(used),
                            hmtt_protocol::NOTHING_USED => Some(0),
                            _ => None,
                        };
                    }
                    Ok(())
                })
                .map_err(|cause| self.damage(Stream::Uses, block, &cause))?;
        }
        Ok(())
    }

    fn own_details(
        &mut self,
        records: &Block,
        wanted: &[Detail],
        details: &mut Details,
    ) -> Result<(), Damage> {
        let blocks = &self.capture.details.blocks;
        let block = match blocks.binary_search_by_key(&records.first, |block| block.start) {
            Ok(found) if !wanted.is_empty() => &blocks[found],
            _ => return Ok(()),
        };
        let count = records.count as usize;
        self.load(Stream::Details, block)
            .and_then(|()| match block.count == records.count {
                true => self.details.decode(&self.bytes[HEADER_SIZE..], count, wanted, details),
                false => Err(io::Error::other("it does not fit its records")),
            })
            .inspect_err(|_| details.clear())
            .map_err(|cause| self.damage(Stream::Details, block, &cause))
    }

    /// Replaces `events` with those of `event_blocks()[number]`; with none if it is damaged.
    pub fn events(&mut self, number: usize, events: &mut Vec<Event>) -> Result<(), Damage> {
        let block = &self.capture.events.blocks[number];
        let version = self.capture.stored.version;
        self.load(Stream::Events, block)
            .and_then(|()| {
                self.events.decode(&self.bytes[HEADER_SIZE..], block.count, version, events)
            })
            .inspect_err(|_| events.clear())
            .map_err(|cause| self.damage(Stream::Events, block, &cause))
    }

    fn load(&mut self, stream: Stream, block: &Block) -> io::Result<()> {
        let (_, file) = match &mut self.files[stream as usize] {
            Some(open) if open.0 == block.segment => open,
            other => {
                let path = stream.segment_path(&self.capture.directory, block.segment);
                other.insert((block.segment, File::open(path)?))
            }
        };
        self.bytes.resize(HEADER_SIZE + block.length as usize, 0);
        file.read_exact_at(&mut self.bytes, block.offset)?;
        let crc = crc32c::crc32c(&self.bytes[HEADER_SIZE..]);
        match Header::parse(&self.bytes) {
            Some(header) if header.first == block.first && header.payload_crc == crc => Ok(()),
            _ => Err(io::Error::other("wrong checksum")),
        }
    }

    fn damage(&self, stream: Stream, block: &Block, cause: &io::Error) -> Damage {
        Damage {
            path: stream.segment_path(&self.capture.directory, block.segment),
            problem: format!("the block at byte {} is damaged: {cause}", block.offset),
            stream: Some(stream),
            count: block.count.into(),
        }
    }
}
