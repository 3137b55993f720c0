//! Finds the file that a mapping names.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use hmtt_protocol::event::FileKey;

use crate::{Module, Version, open_regular};

/// Where the files of the events are.
#[derive(Clone, Copy)]
pub enum Files {
    /// Their processes run on this machine now. The function gives a process's folder in /proc.
    Live(fn(u32) -> Option<PathBuf>),
    /// They are a guest's, which sees this machine's files.
    OfGuest { has_details: bool },
    /// They are those of samples. One that the events say nothing more of than its path counts only
    /// if it has not changed since this time, in seconds since 1970.
    OfSamples { unchanged_since: Option<i64> },
}

impl Files {
    /// From when on a list of compiled code may be one of these processes', in seconds since 1970.
    /// `None` if none is of use.
    pub(super) fn perf_maps_since(self) -> Option<i64> {
        match self {
            // A guest has the same pids in every run. Files get their times from a coarser clock.
            Self::OfGuest { has_details: true } => {
                Some(UNIX_EPOCH.elapsed().ok()?.as_secs() as i64 - 1)
            }
            Self::OfSamples { unchanged_since: Some(_) } => Some(0),
            _ => None,
        }
    }

    /// `mapped` is a process that has it, and the addresses there.
    pub(super) fn find(
        self,
        file: &FileKey,
        mapped: Option<(u32, u64, u64)>,
    ) -> Option<Arc<Module>> {
        let has_build_id = |module: &Arc<Module>| {
            let own = module.identity.build_id.as_ref().map(|id| &id.bytes);
            file.build_id.is_none() || own == file.build_id.as_ref()
        };
        if let Some(held) = file.version.and_then(|it| Module::of_version(&file.path, it)) {
            return Some(held).filter(has_build_id);
        }
        let is_it = |found: &Metadata| match (file.version, self) {
            (Some(version), _) => Version::from(found).stored() == version,
            (None, Self::OfSamples { unchanged_since: Some(time) }) if found.ctime() <= time => {
                true
            }
            (None, _) => file.build_id.is_some(),
        };
        let process = match (self, mapped) {
            (Self::Live(folder_of), Some((pid, ..))) => folder_of(pid),
            _ => None,
        };
        let link = |(process, (_, start, end)): (&PathBuf, (u32, u64, u64))| {
            process.join(format!("map_files/{start:x}-{end:x}"))
        };
        let found = (process.as_ref().zip(mapped).and_then(|it| open_regular(&link(it), is_it)))
            .or_else(|| open_regular(Path::new(&file.path), is_it))?;
        Module::hold(found, file.path.as_str().into(), process).filter(has_build_id)
    }
}
