//! What has been begun on the disk, and must go unless it is finished.
//!
//! A signal ends a process without dropping anything, so all of it is on one list too.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{fs, io};

static LIST: Mutex<BTreeMap<u64, (PathBuf, Kind)>> = Mutex::new(BTreeMap::new());

#[derive(Clone, Copy)]
pub(crate) enum Kind {
    File,
    Folder,
    /// All that is in a folder which was there, and empty, before.
    Contents,
}

/// Removed when it is dropped.
pub(crate) struct Unfinished {
    number: u64,
    pub path: PathBuf,
}

impl Unfinished {
    /// `make` returns the path that it has made. No signal can come between that and the listing.
    pub fn begin<T>(
        kind: Kind,
        make: impl FnOnce() -> io::Result<(T, PathBuf)>,
    ) -> io::Result<(T, Self)> {
        static NEXT: AtomicU64 = AtomicU64::new(0);

        let mut list = list();
        let ((made, path), number) = (make()?, NEXT.fetch_add(1, Ordering::Relaxed));
        list.insert(number, (path.clone(), kind));
        Ok((made, Self { number, path }))
    }

    pub fn keep(self) {
        list().remove(&self.number);
    }
}

impl Drop for Unfinished {
    fn drop(&mut self) {
        let mut list = list();
        list.remove(&self.number).iter().for_each(remove);
    }
}

/// Removes every unfinished file and folder. None is begun or finished while `end` runs, which is
/// to end the process.
pub fn abandon<T>(end: impl FnOnce() -> T) -> T {
    let list = list();
    list.values().for_each(remove);
    end()
}

/// [`abandon`] waits for `step`, which must neither begin nor drop anything.
pub(crate) fn uninterrupted<T>(step: impl FnOnce() -> T) -> T {
    let _held = list();
    step()
}

fn list() -> MutexGuard<'static, BTreeMap<u64, (PathBuf, Kind)>> {
    LIST.lock().unwrap_or_else(PoisonError::into_inner)
}

fn remove((path, kind): &(PathBuf, Kind)) {
    let attempt = || match kind {
        Kind::File => fs::remove_file(path),
        Kind::Folder => fs::remove_dir_all(path),
        Kind::Contents => remove_contents(path),
    };
    // After a signal, other threads may still be adding files.
    match attempt().or_else(|_| attempt()) {
        Err(cause) if cause.kind() != io::ErrorKind::NotFound => {
            log::warn!("{} is unfinished, and cannot be removed: {cause}", path.display());
        }
        _ => {}
    }
}

fn remove_contents(folder: &Path) -> io::Result<()> {
    fs::read_dir(folder)?.try_for_each(|entry| fs::remove_file(entry?.path()))
}
