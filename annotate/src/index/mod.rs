//! What one pass over a capture learns, kept so that any time range can be annotated alone: the
//! changes in order, the places of the events, and snapshots of the engine.
//!
//! A finished capture keeps it in its folder `index`. It is rebuilt whenever it does not fit.

mod build;
mod frame_filter;
mod repair;
mod store;

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use hmtt_capture::Capture;
use hmtt_files::Folder;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::change::{Changes, Timed};
use crate::object_table::ObjectTable;
use crate::{Catalogue, Error, Trust};
use frame_filter::FrameFilter;
use repair::Repair;
use store::{Extent, Store};

/// Raise it when the index's layout or the rules of attribution change.
const VERSION: u32 = 4;
const FOLDER: &str = "index";
const SUMMARY: &str = "summary";
const VALUES: &str = "values";
const OBJECTS: &str = "objects";

/// A stored list, with the first and last times in it.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Chunk {
    pub extent: Extent,
    pub first: u64,
    pub last: u64,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Snapshot {
    /// It has seen the bus blocks before this one, where that matters, and the changes before `at`.
    pub block: usize,
    pub at: u64,
    pub state: Extent,
    pub objects: Extent,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Summary {
    pub catalogue: Catalogue,
    pub trust: Trust,
    pub changes: Vec<Chunk>,
    /// A [`FrameFilter`] for each of them.
    filters: Vec<Extent>,
    /// Changes that reach back into chunks which were already stored.
    pub late: Vec<Timed>,
    /// The placements of each event block that could be read, with its number.
    pub placements: Vec<(usize, Chunk)>,
    pub snapshots: Vec<Snapshot>,
    /// Bus blocks whose loss `trust` includes.
    pub damaged_blocks: Vec<usize>,
    pub damage: Vec<String>,
    /// The count and checksum of the objects.
    objects: (usize, u32),
}

pub(crate) struct Index {
    pub summary: Summary,
    store: Store,
    /// For one that was found in the capture.
    repair: Option<Repair>,
}

impl Index {
    pub fn open(capture: &Capture, snapshot_spacing: Option<u64>) -> Result<Self, Error> {
        let Some(directory) = lasting_directory(capture) else {
            return Self::build(capture, false, snapshot_spacing);
        };
        let repair = Some(Repair::new(directory.into(), snapshot_spacing));
        match Self::load(&directory.join(FOLDER), fingerprint(directory)?) {
            Some(index) => Ok(Self { repair, ..index }),
            None => Self::build(capture, false, snapshot_spacing),
        }
    }

    /// Keeps it in the capture if it can. If not, it takes shortcuts unless it `must_be_whole`.
    fn build(capture: &Capture, must_be_whole: bool, spacing: Option<u64>) -> Result<Self, Error> {
        if let Some(directory) = lasting_directory(capture) {
            match Self::build_in(directory, capture, spacing) {
                Ok(index) => return Ok(index),
                Err(cause) => log::debug!("{}: no index is kept: {cause}", directory.display()),
            }
        }
        let (mut store, objects) =
            (Store::new(tempfile::tempfile()?, false), ObjectTable::default());
        let mut summary = build::build(capture, &mut store, objects, must_be_whole, spacing)?;
        if must_be_whole {
            summary.objects = summary.catalogue.objects.seal();
        }
        Ok(Self { summary, store, repair: None })
    }

    fn load(folder: &Path, fingerprint: u32) -> Option<Self> {
        let bytes = fs::read(folder.join(SUMMARY)).ok()?;
        let (body, crc) = bytes.split_last_chunk()?;
        if crc32c::crc32c_append(fingerprint, body) != u32::from_le_bytes(*crc) {
            return None;
        }
        let mut summary: Summary = postcard::from_bytes(body).ok()?;
        let objects = ObjectTable::in_file(File::open(folder.join(OBJECTS)).ok()?).ok()?;
        if objects.len() != summary.objects.0 {
            return None;
        }
        summary.catalogue.objects = objects;
        let store = Store::new(File::open(folder.join(VALUES)).ok()?, true);
        Some(Self { summary, store, repair: None })
    }

    /// Builds beside the final place and renames, so that no reader meets half an index.
    fn build_in(directory: &Path, capture: &Capture, spacing: Option<u64>) -> io::Result<Self> {
        let fingerprint = fingerprint(directory)?;
        let draft = Folder::temporary(directory, ".index-", 0o777)?;
        let create = |name| File::create_new(draft.path().join(name));
        let mut store = Store::new(create(VALUES)?, true);
        let mut summary = build::build(
            capture,
            &mut store,
            ObjectTable::in_file(create(OBJECTS)?)?,
            true,
            spacing,
        )?;
        let objects = &mut summary.catalogue.objects;
        objects.save()?;
        summary.objects = objects.seal();
        let mut bytes = postcard::to_stdvec(&summary).map_err(io::Error::other)?;
        bytes.extend(crc32c::crc32c_append(fingerprint, &bytes).to_le_bytes());
        fs::write(draft.path().join(SUMMARY), bytes)?;

        let folder = directory.join(FOLDER);
        // If another process gets there first, its index is as good; ours stays open but nameless.
        if Self::load(&folder, fingerprint).is_none() {
            remove(&folder);
        }
        if let Err(cause) = fs::rename(draft.path(), &folder) {
            log::debug!("{}: no index is kept: {cause}", directory.display());
        }
        Ok(Self { summary, store, repair: None })
    }

    fn damaged(&self) -> Error {
        match &self.repair {
            Some(repair) => Error::DamagedIndex(repair.folder()),
            None => Error::Index(io::Error::other("it cannot be read back")),
        }
    }

    pub fn get<T: DeserializeOwned>(&self, extent: Extent) -> Result<T, Error> {
        self.store.get(extent).or_else(|| self.get_repaired(extent)).ok_or_else(|| self.damaged())
    }

    fn get_repaired<T: DeserializeOwned>(&self, extent: Extent) -> Option<T> {
        self.repair.as_ref()?.rebuilt(&self.summary)?.get(extent)
    }

    /// Reads them all, so it is left until they are needed.
    pub fn check_objects(&self) -> Result<(), Error> {
        let Some(repair) = &self.repair else { return Ok(()) };
        let is_whole = self.summary.catalogue.objects.seal() == self.summary.objects;
        if is_whole || repair.rebuilt(&self.summary).is_some() {
            Ok(())
        } else {
            Err(self.damaged())
        }
    }

    /// The changes of the chunk with this number, or none if none is about `frame`.
    pub fn changes_about(&self, frame: u64, chunk: usize) -> Result<Vec<Timed>, Error> {
        match self.get::<FrameFilter>(self.summary.filters[chunk])?.may_have(frame) {
            true => self.get(self.summary.changes[chunk].extent),
            false => Ok(Vec::new()),
        }
    }

    pub fn changes_from(&self, at: u64) -> Feed<'_> {
        Feed { index: Some(self), ..Feed::new(&self.store, &self.summary, at) }
    }

    /// Whether the feed has ended early.
    pub fn check(&self, feed: &Feed) -> Result<(), Error> {
        if feed.has_failed { Err(self.damaged()) } else { Ok(()) }
    }
}

/// That of a capture which is ours and no longer grows.
fn lasting_directory(capture: &Capture) -> Option<&Path> {
    capture.directory().filter(|_| !capture.is_being_written())
}

/// Removes nothing but the index's own files.
fn remove(folder: &Path) {
    let removed = [SUMMARY, VALUES, OBJECTS].map(|name| fs::remove_file(folder.join(name)));
    log::debug!("{}: removed: {removed:?}", folder.display());
}

/// Changes with the capture's files, and with the version of this program.
fn fingerprint(directory: &Path) -> io::Result<u32> {
    let mut files = Vec::new();
    for entry in fs::read_dir(directory)? {
        let path = entry?.path();
        if path.extension().is_some_and(|extension| extension == "seg")
            || path.ends_with("manifest.json")
        {
            let metadata = path.metadata()?;
            let name = path.file_name().map(ToOwned::to_owned);
            files.push((name, metadata.len(), metadata.mtime(), metadata.mtime_nsec()));
        }
    }
    files.sort();
    Ok(crc32c::crc32c(format!("{VERSION} {} {files:?}", env!("CARGO_PKG_VERSION")).as_bytes()))
}

/// Reads the changes back, a chunk at a time.
pub(crate) struct Feed<'a> {
    store: &'a Store,
    /// Stands in for what is damaged in the store.
    index: Option<&'a Index>,
    from: u64,
    chunks: &'a [Chunk],
    late: &'a [Timed],
    loaded: Vec<Timed>,
    next: usize,
    has_failed: bool,
}

impl<'a> Feed<'a> {
    fn new(store: &'a Store, summary: &'a Summary, from: u64) -> Self {
        let chunks = &summary.changes[summary.changes.partition_point(|chunk| chunk.last < from)..];
        let late = &summary.late[summary.late.partition_point(|timed| timed.at < from)..];
        Self {
            store,
            index: None,
            from,
            chunks,
            late,
            loaded: Vec::new(),
            next: 0,
            has_failed: false,
        }
    }

    #[cold]
    fn load(&mut self) {
        (self.loaded, self.next) = (Vec::new(), 0);
        if let Some(chunk) = self.chunks.split_off_first() {
            let repaired = || self.index?.get_repaired(chunk.extent);
            let Some(loaded) = self.store.get(chunk.extent).or_else(repaired) else {
                return (self.chunks, self.late, self.has_failed) = (&[], &[], true);
            };
            self.loaded = loaded;
            self.loaded.retain(|timed| timed.at >= self.from);
        }
        // A late change was made after every stored one that has its time.
        let end = self.chunks.first().map(|chunk| chunk.first);
        let count = self.late.partition_point(|timed| end.is_none_or(|end| timed.at < end));
        if let Some(late) = self.late.split_off(..count).filter(|late| !late.is_empty()) {
            self.loaded.extend(late);
            self.loaded.sort_by_key(|timed| timed.at);
        }
    }
}

impl Changes for Feed<'_> {
    #[inline]
    fn peek(&mut self) -> Option<&Timed> {
        if self.next == self.loaded.len() && !(self.chunks.is_empty() && self.late.is_empty()) {
            self.load();
        }
        self.loaded.get(self.next)
    }

    #[inline]
    fn skip(&mut self) {
        self.next += 1;
    }

    #[inline]
    fn coming(&self) -> &[Timed] {
        &self.loaded[self.next..]
    }
}
