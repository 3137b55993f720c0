//! Guests that were saved once booted, so that later runs start in a fraction of a second.

use std::cmp::Reverse;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use sha2::{Digest, Sha256};

use super::Machine;
use super::error::{Result, at};
use super::host::cache_folder;
use super::qemu::Version;

/// Each takes about 200 MB.
const KEPT: usize = 8;

/// Named after all that went into the guest, so a stale one is never found.
pub(super) fn path(machine: &Machine, qemu: &Version, initramfs: &[u8]) -> Result<PathBuf> {
    let image = &machine.kernel.image;
    let changed = fs::metadata(image).and_then(|image| image.modified()).map_err(at(image))?;
    let recipe = format!("{} {:?} {changed:?}", qemu.text, machine.hardware());
    let hash = Sha256::new_with_prefix(recipe).chain_update(initramfs).finalize();
    Ok(cache_folder("guests")?.join(&format!("{hash:x}")[..24]))
}

pub(super) fn note_use(saved: &Path) {
    let _ = fs::File::open(saved).and_then(|file| file.set_modified(SystemTime::now()));
}

/// Removes the guests that have gone unused for longest.
pub(super) fn make_room(folder: &Path) -> Result<()> {
    let mut guests: Vec<_> = fs::read_dir(folder).map_err(at(folder))?.flatten().collect();
    guests.sort_by_cached_key(|guest| Reverse(guest.metadata().and_then(|m| m.modified()).ok()));
    let mut unused = guests.iter().skip(KEPT - 1).map(fs::DirEntry::path);
    unused.try_for_each(|guest| fs::remove_file(&guest).map_err(at(guest)))
}
