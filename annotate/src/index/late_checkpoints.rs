//! Checkpoints that a pass adds to a finished index, a file each.
//!
//! For a capture of moderate size, making checkpoints would take longer than the first report. But
//! that report's later threads replay their way to their start anyway, and can keep what they find.

use std::fs;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use crc32c::Crc32cWriter;

use crate::replay::{Objects, State};

const PREFIX: &str = "checkpoint-";

pub(crate) struct LateCheckpoints {
    folder: PathBuf,
    /// Of the capture that the index was made of.
    fingerprint: u32,
}

impl LateCheckpoints {
    pub(super) fn new(folder: PathBuf, fingerprint: u32) -> Self {
        Self { folder, fingerprint }
    }

    fn path(&self, block: usize, has_objects: bool) -> PathBuf {
        let contents = if has_objects { "objects" } else { "pages" };
        self.folder.join(format!("{PREFIX}{block}-{contents}"))
    }

    pub fn has(&self, block: usize, has_objects: bool) -> bool {
        self.path(block, has_objects).exists()
    }

    /// The state before the bus block with this number. A damaged one is removed.
    pub fn get(&self, block: usize, has_objects: bool) -> Option<State> {
        let path = self.path(block, has_objects);
        let bytes = fs::read(&path).ok()?;
        let decode = || {
            let (body, crc) = bytes.split_last_chunk()?;
            let is_whole =
                crc32c::crc32c_append(self.fingerprint, body) == u32::from_le_bytes(*crc);
            is_whole.then(|| postcard::from_bytes::<(State, Option<Objects>)>(body).ok())?
        };
        let Some((mut state, objects)) = decode() else {
            log::debug!("{}: damaged, and removed: {:?}", path.display(), fs::remove_file(&path));
            return None;
        };
        state.objects = objects;
        Some(state)
    }

    /// It only saves time, so a failure is no error.
    pub fn put(&self, block: usize, state: &State) {
        let path = self.path(block, state.objects.is_some());
        if let Err(cause) = self.write(&path, state) {
            log::debug!("{}: not kept: {cause}", path.display());
        }
    }

    fn write(&self, path: &Path, state: &State) -> io::Result<()> {
        let draft = tempfile::NamedTempFile::with_prefix_in(PREFIX, &self.folder)?;
        let summed = Crc32cWriter::new_with_seed(draft.as_file(), self.fingerprint);
        let buffered = BufWriter::with_capacity(1 << 16, summed);
        let written = postcard::to_io(&(state, &state.objects), buffered);
        let crc =
            written.map_err(io::Error::other)?.into_inner().map_err(|it| it.into_error())?.crc32c();
        draft.as_file().write_all(&crc.to_le_bytes())?;
        Ok(draft.persist(path).map(drop)?)
    }
}

pub(super) fn remove_all(folder: &Path) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if entry.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes()) {
            fs::remove_file(entry.path())?;
        }
    }
    Ok(())
}
