//! Opens a capture, follows it while it grows, and decodes its blocks.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use hmtt_files::Folder;
use hmtt_protocol::BusRecord;
use hmtt_protocol::event::Event;

use crate::codec::{BusDecoder, EventDecoder};
use crate::error::At;
use crate::frame::{HEADER_SIZE, Header};
use crate::import::Inputs;
use crate::index::Index;
use crate::manifest::Stored;
use crate::{Block, Damage, Manifest, Result, Stream, classic, perf};

pub struct Capture {
    directory: PathBuf,
    stored: Stored,
    manifest_damage: Option<Damage>,
    bus: Index,
    events: Index,
    being_written: bool,
    /// A lock that asks the writer not to hold records back.
    following: Option<File>,
    /// For another tool's trace: the folder that holds what was converted, and what was not.
    scratch: Option<Folder>,
    in_place: Option<classic::InPlace>,
}

impl Capture {
    /// Opens a capture directory, or another tool's trace with the default options.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::open_with(path, &classic::Options::default())
    }

    pub fn open_with(path: impl AsRef<Path>, options: &classic::Options) -> Result<Self> {
        let path = path.as_ref();
        if path.metadata().at(path)?.is_dir() {
            perf::refuse_directory(path)?;
            return Self::open_directory(path);
        }
        let (inputs, parent) = (Inputs::sort([path])?, std::env::temp_dir());
        let scratch = Folder::temporary(&parent, "hmtt-", 0o700).at(&parent)?;
        let in_place = inputs.convert(scratch.path(), options, true, &|_| ())?;
        let converted = Self::open_directory(scratch.path())?;
        Ok(Self { scratch: Some(scratch), in_place, ..converted })
    }

    fn open_directory(directory: &Path) -> Result<Self> {
        let being_written = has_writer(directory);
        let (stored, manifest_damage) = Stored::load(directory)?;
        let mut capture = Self {
            directory: directory.into(),
            stored,
            manifest_damage,
            bus: Index::new(directory, Stream::Bus),
            events: Index::new(directory, Stream::Events),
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
        let known = self.bus.blocks.len() + self.events.blocks.len();
        if !has_writer(&self.directory) {
            self.being_written = false;
            (self.stored, self.manifest_damage) = Stored::load(&self.directory)?;
        }
        self.extend()?;
        Ok(self.bus.blocks.len() + self.events.blocks.len() > known)
    }

    fn extend(&mut self) -> Result<()> {
        self.being_written &= !self.stored.manifest.finished;
        self.bus.extend(self.being_written)?;
        self.events.extend(self.being_written)?;
        if self.stored.manifest.finished {
            self.bus.close(self.stored.bus);
            self.events.close(self.stored.events);
        }
        Ok(())
    }

    /// Whether a writer had the capture open at the last `open` or `refresh`.
    pub fn is_being_written(&self) -> bool {
        self.being_written
    }

    /// Where files that belong with the capture go. `None` for another tool's trace.
    pub fn directory(&self) -> Option<&Path> {
        self.scratch.is_none().then_some(&self.directory)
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

    /// The damage that shows without decoding. Its counts are part of the two above.
    pub fn damage(&self) -> impl Iterator<Item = &Damage> {
        self.manifest_damage.iter().chain(&self.bus.damage).chain(&self.events.damage)
    }

    /// A decoder for one thread.
    pub fn reader(&self) -> Reader<'_> {
        Reader {
            capture: self,
            files: [None, None],
            bytes: Vec::new(),
            bus: BusDecoder::default(),
            events: EventDecoder::default(),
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
    files: [Option<(u32, File)>; 2],
    bytes: Vec<u8>,
    bus: BusDecoder,
    events: EventDecoder,
}

impl Reader<'_> {
    /// Replaces `records` with those of `bus_blocks()[number]`; with none if it is damaged.
    pub fn bus(&mut self, number: usize, records: &mut Vec<BusRecord>) -> Result<(), Damage> {
        let block = &self.capture.bus_blocks()[number];
        if let Some(trace) = &self.capture.in_place {
            return trace.read(block, &mut self.bytes, records);
        }
        self.load(Stream::Bus, block)
            .and_then(|()| self.bus.decode(&self.bytes[HEADER_SIZE..], block, records))
            .inspect_err(|_| records.clear())
            .map_err(|cause| self.damage(Stream::Bus, block, &cause))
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
