//! Builds an index, keeps it in the capture, and loads it from there.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use hmtt_capture::Capture;
use hmtt_files::Folder;

use super::late_checkpoints::{self, LateCheckpoints};
use super::store::Store;
use super::summary::Summary;
use super::{checkpoints, first_pass};
use crate::align::Alignment;
use crate::names::ObjectTable;

/// Raise it when the index's layout or the rules of attribution change.
const VERSION: u32 = 16;
pub(super) const FOLDER: &str = "index";
const SUMMARY: &str = "summary";
const VALUES: &str = "values";
const OBJECTS: &str = "objects";

pub(super) struct Contents {
    pub summary: Summary,
    pub store: Store,
}

/// Keeps it in the capture if it can. If not, it takes shortcuts unless it `must_be_whole`.
pub(super) fn build(
    capture: &Capture,
    must_be_whole: bool,
    spacing: Option<u64>,
) -> io::Result<Contents> {
    if let Some(directory) = lasting_directory(capture) {
        match build_in(directory, capture, spacing) {
            Ok(contents) => return Ok(contents),
            Err(cause) => log::debug!("{}: no index is kept: {cause}", directory.display()),
        }
    }
    let mut store = Store::new(tempfile::tempfile()?, false);
    let mut summary = first_pass::run(capture, &mut store, ObjectTable::default())?;
    // Without evictions a thread gets to its start by replaying changes, which is quick enough once.
    if must_be_whole || Alignment::of(capture) == Alignment::ByMarkers {
        summary.checkpoints = checkpoints::take(capture, &mut store, &summary, spacing)?;
    }
    if must_be_whole {
        summary.objects = summary.catalogue.objects.seal()?;
    }
    Ok(Contents { summary, store })
}

/// `None` if the capture has no index that fits it.
pub(super) fn load(directory: &Path) -> Option<Contents> {
    let (folder, fingerprint) = (directory.join(FOLDER), fingerprint(directory).ok()?);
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
    Some(Contents { summary, store: Store::new(File::open(folder.join(VALUES)).ok()?, true) })
}

/// Builds beside the final place and renames, so that no reader meets half an index.
fn build_in(directory: &Path, capture: &Capture, spacing: Option<u64>) -> io::Result<Contents> {
    let fingerprint = fingerprint(directory)?;
    let draft = Folder::temporary(directory, ".index-", 0o777)?;
    let create = |name| File::create_new(draft.path().join(name));
    let mut store = Store::new(create(VALUES)?, true);
    let mut summary =
        first_pass::run(capture, &mut store, ObjectTable::in_file(create(OBJECTS)?)?)?;
    summary.checkpoints = checkpoints::take(capture, &mut store, &summary, spacing)?;
    let objects = &mut summary.catalogue.objects;
    objects.save()?;
    summary.objects = objects.seal()?;
    let mut bytes = postcard::to_stdvec(&summary).map_err(io::Error::other)?;
    bytes.extend(crc32c::crc32c_append(fingerprint, &bytes).to_le_bytes());
    fs::write(draft.path().join(SUMMARY), bytes)?;

    let folder = directory.join(FOLDER);
    // If another process gets there first, its index is as good; ours stays open but nameless.
    if load(directory).is_none() {
        remove(&folder);
    }
    if let Err(cause) = fs::rename(draft.path(), &folder) {
        log::debug!("{}: no index is kept: {cause}", directory.display());
    }
    Ok(Contents { summary, store })
}

/// That of a capture which is ours and no longer grows.
pub(super) fn lasting_directory(capture: &Capture) -> Option<&Path> {
    capture.directory().filter(|_| !capture.is_being_written())
}

/// Removes nothing but the index's own files.
pub(super) fn remove(folder: &Path) {
    let removed = [SUMMARY, VALUES, OBJECTS].map(|name| fs::remove_file(folder.join(name)));
    let late = late_checkpoints::remove_all(folder);
    log::debug!("{}: removed: {removed:?} {late:?}", folder.display());
}

pub(super) fn late_checkpoints(directory: &Path) -> Option<LateCheckpoints> {
    Some(LateCheckpoints::new(directory.join(FOLDER), fingerprint(directory).ok()?))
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
