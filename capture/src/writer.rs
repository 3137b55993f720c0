//! Writes a capture. Each stream has a lock of its own, so two threads can write at once.

use std::fs::{self, File};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use hmtt_protocol::BusRecord;
use hmtt_protocol::event::Event;

use crate::codec::EventEncoder;
use crate::error::At;
use crate::manifest::Stored;
use crate::segment::SegmentWriter;
use crate::{BLOCK_RECORDS, BusEncoder, Manifest, Result, Stream};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Lifetime {
    Kept,
    /// Read once and removed, so it need be neither small nor on the disk.
    Scratch,
}

/// A capture whose writer is dropped without `finish` keeps what was flushed, and is unfinished.
pub struct Writer {
    directory: PathBuf,
    lifetime: Lifetime,
    /// Locked, which tells readers that more may come.
    lock: File,
    manifest: Mutex<Manifest>,
    bus: Mutex<BusWriter>,
    events: Mutex<EventWriter>,
}

impl Writer {
    /// Makes `directory`, for its owner's eyes only. It may exist if it is empty.
    pub fn create(directory: impl AsRef<Path>, manifest: Manifest) -> Result<Self> {
        Self::with_lifetime(directory.as_ref(), manifest, Lifetime::Kept)
    }

    pub(crate) fn with_lifetime(
        directory: &Path,
        manifest: Manifest,
        lifetime: Lifetime,
    ) -> Result<Self> {
        hmtt_files::Folder::check(directory)?;
        fs::DirBuilder::new().recursive(true).mode(0o700).create(directory).at(directory)?;
        fs::set_permissions(directory, fs::Permissions::from_mode(0o700)).at(directory)?;
        let bus = BusWriter {
            segments: SegmentWriter::create(directory, Stream::Bus)?,
            encoder: BusEncoder::default(),
            pending: Vec::new(),
        };
        let events = EventWriter {
            directory: directory.into(),
            segments: SegmentWriter::create(directory, Stream::Events)?,
            encoder: EventEncoder::default(),
            level: if lifetime == Lifetime::Kept { 1 } else { -100 },
        };
        let lock = File::open(directory).at(directory)?;
        if let Err(cause) = lock.lock() {
            log::debug!("{}: cannot be followed live: {cause}", directory.display());
        }
        Stored::new(manifest.clone()).save(directory, lifetime)?;
        let (manifest, bus, events) = (manifest.into(), bus.into(), events.into());
        Ok(Self { directory: directory.into(), lifetime, lock, manifest, bus, events })
    }

    pub fn directory(&self) -> &Path {
        &self.directory
    }

    pub fn bus(&self) -> MutexGuard<'_, BusWriter> {
        lock(&self.bus)
    }

    pub fn events(&self) -> MutexGuard<'_, EventWriter> {
        lock(&self.events)
    }

    /// Changes the manifest, for what is learnt only on the way.
    pub fn amend(&self, change: impl FnOnce(&mut Manifest)) -> Result<()> {
        let mut manifest = lock(&self.manifest);
        change(&mut manifest);
        Stored::new(manifest.clone()).save(&self.directory, self.lifetime)
    }

    /// Whether a reader follows the capture live, and would like records flushed at once.
    pub fn is_followed(&self) -> bool {
        File::open(Stream::Bus.segment_path(&self.directory, 0))
            .is_ok_and(|file| matches!(file.try_lock(), Err(fs::TryLockError::WouldBlock)))
    }

    /// Stores the rest, and marks the capture as finished. Nothing may be written afterwards.
    pub fn finish(&self) -> Result<()> {
        let (mut bus, mut events) = (self.bus(), self.events());
        bus.flush()?;
        events.flush()?;
        bus.segments.seal()?;
        events.segments.seal()?;
        let manifest = Manifest { finished: true, ..lock(&self.manifest).clone() };
        let mut stored = Stored::new(manifest);
        (stored.bus, stored.events) = (bus.segments.totals, events.segments.totals);
        stored.save(&self.directory, self.lifetime)?;
        self.lock.unlock().at(&self.directory)
    }
}

/// A thread that panicked left whole blocks or a failed segment behind, and both are safe.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub struct BusWriter {
    segments: SegmentWriter,
    encoder: BusEncoder,
    pending: Vec<BusRecord>,
}

impl BusWriter {
    pub fn write(&mut self, mut records: &[BusRecord]) -> Result<()> {
        while !records.is_empty() {
            let room = BLOCK_RECORDS - self.pending.len();
            let (now, later) = records.split_at(room.min(records.len()));
            self.pending.extend_from_slice(now);
            if self.pending.len() == BLOCK_RECORDS {
                self.flush()?;
            }
            records = later;
        }
        Ok(())
    }

    /// Notes that `count` records went missing after those written so far.
    pub fn lose(&mut self, count: u64) -> Result<()> {
        if count > 0 {
            self.flush()?;
            self.segments.totals.lost += count;
        }
        Ok(())
    }

    /// Stores the block that another thread has prepared.
    pub fn append(&mut self, encoder: &BusEncoder) -> Result<()> {
        self.flush()?;
        match encoder.block() {
            block if block.count == 0 => Ok(()),
            block => self.segments.append(block),
        }
    }

    /// Ends the block, so that readers see its records.
    pub fn flush(&mut self) -> Result<()> {
        if self.pending.is_empty() {
            return Ok(());
        }
        self.encoder.encode(&self.pending);
        self.pending.clear();
        self.segments.append(self.encoder.block())
    }

    /// Bytes stored so far.
    pub fn size(&self) -> u64 {
        self.segments.bytes
    }
}

pub struct EventWriter {
    directory: PathBuf,
    segments: SegmentWriter,
    encoder: EventEncoder,
    /// zstd's.
    level: i32,
}

impl EventWriter {
    pub fn write(&mut self, events: &[Event]) -> Result<()> {
        for event in events {
            self.encoder.push(event).at(&self.directory)?;
            if self.encoder.is_full() {
                self.flush()?;
            }
        }
        Ok(())
    }

    /// Notes that `count` events are missing after those written so far.
    pub fn lose(&mut self, count: u64) -> Result<()> {
        if count > 0 {
            self.flush()?;
            self.segments.totals.lost += count;
        }
        Ok(())
    }

    /// Ends the block, so that readers see its events.
    pub fn flush(&mut self) -> Result<()> {
        match self.encoder.take(self.level).at(&self.directory)? {
            Some(block) => self.segments.append(&block),
            None => Ok(()),
        }
    }

    /// Bytes stored so far.
    pub fn size(&self) -> u64 {
        self.segments.bytes
    }
}
