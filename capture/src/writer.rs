//! Writes a capture. Each stream has a lock of its own, so two threads can write at once.

use std::fs::{self, File};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use hmtt_protocol::BusRecord;
use hmtt_protocol::event::Event;

use crate::codec::{BusEncoder, DetailEncoder, EventEncoder, PackedEncoder, UseEncoder};
use crate::details::{Detail, RecordDetails};
use crate::error::{At, Result};
use crate::frame::{BLOCK_RECORDS, Encoded, Stream};
use crate::manifest::{Lifetime, Manifest, Stored};
use crate::segment::SegmentWriter;

/// The manifest of a capture that is being written.
struct Draft {
    directory: PathBuf,
    lifetime: Lifetime,
    manifest: Mutex<Manifest>,
}

impl Draft {
    fn amend(&self, change: impl FnOnce(&mut Manifest)) -> Result<()> {
        let mut manifest = lock(&self.manifest);
        change(&mut manifest);
        Stored::new(manifest.clone()).save(&self.directory, self.lifetime)
    }

    /// Stores a block that has these `details`, in a stream that is made for its first.
    fn append(
        &self,
        (stream, segments): (Stream, &mut Option<SegmentWriter>),
        details: &[Detail],
        block: &Encoded,
    ) -> Result<()> {
        if !details.iter().all(|detail| lock(&self.manifest).details.contains(detail)) {
            self.amend(|manifest| {
                manifest.details.extend(details);
                manifest.details.sort();
                manifest.details.dedup();
            })?;
        }
        match segments {
            Some(segments) => segments.append(block),
            none => none.insert(SegmentWriter::create(&self.directory, stream)?).append(block),
        }
    }
}

/// A capture whose writer is dropped without `finish` keeps what was flushed, and is unfinished.
pub struct Writer {
    draft: Arc<Draft>,
    /// Locked, which tells readers that more may come.
    lock: File,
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
        let manifest = Manifest { details: Vec::new(), ..manifest }.into();
        let draft = Arc::new(Draft { directory: directory.into(), lifetime, manifest });
        let bus = BusWriter {
            draft: Arc::clone(&draft),
            segments: SegmentWriter::create(directory, Stream::Bus)?,
            encoder: BusEncoder::default(),
            pending: Vec::new(),
            details: DetailEncoder::default(),
            detail_segments: None,
            uses: UseEncoder::default(),
            use_segments: None,
        };
        let events = EventWriter {
            directory: directory.into(),
            segments: SegmentWriter::create(directory, Stream::Events)?,
            encoder: EventEncoder::new(if lifetime == Lifetime::Kept { 1 } else { -100 }),
        };
        let lock = File::open(directory).at(directory)?;
        if let Err(cause) = lock.lock() {
            log::debug!("{}: cannot be followed live: {cause}", directory.display());
        }
        draft.amend(|_| ())?;
        Ok(Self { draft, lock, bus: bus.into(), events: events.into() })
    }

    pub fn directory(&self) -> &Path {
        &self.draft.directory
    }

    pub fn bus(&self) -> MutexGuard<'_, BusWriter> {
        lock(&self.bus)
    }

    pub fn events(&self) -> MutexGuard<'_, EventWriter> {
        lock(&self.events)
    }

    /// Changes the manifest, for what is learnt only on the way.
    pub fn amend(&self, change: impl FnOnce(&mut Manifest)) -> Result<()> {
        self.draft.amend(change)
    }

    /// Whether a reader follows the capture live, and would like records flushed at once.
    pub fn is_followed(&self) -> bool {
        File::open(Stream::Bus.segment_path(self.directory(), 0))
            .is_ok_and(|file| matches!(file.try_lock(), Err(fs::TryLockError::WouldBlock)))
    }

    /// Stores the rest, and marks the capture as finished. Nothing may be written afterwards.
    pub fn finish(&self) -> Result<()> {
        let (mut bus, mut events) = (self.bus(), self.events());
        bus.flush()?;
        events.flush()?;
        bus.segments.seal()?;
        events.segments.seal()?;
        bus.detail_segments.iter_mut().try_for_each(SegmentWriter::seal)?;
        bus.use_segments.iter_mut().try_for_each(SegmentWriter::seal)?;
        let manifest = Manifest { finished: true, ..lock(&self.draft.manifest).clone() };
        let mut stored = Stored::new(manifest);
        stored.bus = bus.segments.totals;
        stored.events = events.segments.totals;
        stored.detailed = bus.detail_segments.as_ref().map(|segments| segments.totals);
        stored.uses = bus.use_segments.as_ref().map(|segments| segments.totals);
        stored.save(self.directory(), self.draft.lifetime)?;
        self.lock.unlock().at(self.directory())
    }
}

/// A thread that panicked left whole blocks or a failed segment behind, and both are safe.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub struct BusWriter {
    draft: Arc<Draft>,
    segments: SegmentWriter,
    encoder: BusEncoder,
    pending: Vec<BusRecord>,
    /// Those of the pending records.
    details: DetailEncoder,
    detail_segments: Option<SegmentWriter>,
    uses: UseEncoder,
    use_segments: Option<SegmentWriter>,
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

    /// Writes one record with what else is known of it. It may stand among records without any.
    #[inline]
    pub fn write_detailed(&mut self, record: BusRecord, details: &RecordDetails) -> Result<()> {
        self.details.push(self.pending.len(), details);
        self.pending.push(record);
        if self.pending.len() == BLOCK_RECORDS { self.flush() } else { Ok(()) }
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
        self.append_block(encoder.block())
    }

    /// The same for one whose records may have details.
    pub fn append_detailed(&mut self, bus: &BusEncoder, details: &mut DetailEncoder) -> Result<()> {
        self.flush()?;
        append_details(
            &self.draft,
            &mut self.detail_segments,
            self.segments.totals.count,
            details,
        )?;
        self.append(bus)
    }

    /// For each of the next records in turn, how many bytes were used of its line, or 0.
    pub fn write_uses(&mut self, uses: &[u8]) -> Result<()> {
        uses.chunks(BLOCK_RECORDS).try_for_each(|uses| {
            let first = self.use_segments.as_ref().map_or(0, |segments| segments.totals.count);
            let stream = (Stream::Uses, &mut self.use_segments);
            self.draft.append(stream, &[Detail::BytesUsed], self.uses.encode(first, uses))
        })
    }

    pub fn append_packed(&mut self, encoder: &PackedEncoder) -> Result<()> {
        self.append_block(encoder.block())
    }

    fn append_block(&mut self, block: &Encoded) -> Result<()> {
        self.flush()?;
        if block.count == 0 { Ok(()) } else { self.segments.append(block) }
    }

    /// Ends the block, so that readers see its records.
    pub fn flush(&mut self) -> Result<()> {
        if self.pending.is_empty() {
            return Ok(());
        }
        self.details.encode(self.pending.len());
        let first = self.segments.totals.count;
        let details =
            append_details(&self.draft, &mut self.detail_segments, first, &mut self.details);
        self.encoder.encode(&self.pending);
        self.pending.clear();
        details.and_then(|()| self.segments.append(self.encoder.block()))
    }

    /// Bytes stored so far.
    pub fn size(&self) -> u64 {
        let others = self.detail_segments.iter().chain(&self.use_segments);
        self.segments.bytes + others.map(|segments| segments.bytes).sum::<u64>()
    }
}

/// `first` records precede theirs. They go first, so that a reader who follows the capture finds
/// them with their records.
fn append_details(
    draft: &Draft,
    segments: &mut Option<SegmentWriter>,
    first: u64,
    DetailEncoder { block, present, .. }: &mut DetailEncoder,
) -> Result<()> {
    if present.is_empty() {
        return Ok(());
    }
    block.start = first;
    block.end = first + u64::from(block.count) - 1;
    draft.append((Stream::Details, segments), present, block)
}

pub struct EventWriter {
    directory: PathBuf,
    segments: SegmentWriter,
    encoder: EventEncoder,
}

impl EventWriter {
    pub fn write(&mut self, mut events: &[Event]) -> Result<()> {
        while !events.is_empty() {
            self.encoder.fill(&mut events).at(&self.directory)?;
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
        self.encoder.take().map_or(Ok(()), |block| self.segments.append(block))
    }

    /// Bytes stored so far.
    pub fn size(&self) -> u64 {
        self.segments.bytes
    }
}
