//! An executable or library, held so that it can still be read once its process and path are gone.

use std::fs::{File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock, Mutex, Weak};

use hmtt_protocol::event::FileVersion;
use nix::sys::statvfs::{FsFlags, fstatvfs};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::contents::{Contents, Version, open_regular};
use super::elf::{self, BuildId};

/// A file up to this size is copied, which also outlasts a `cp` over it.
const MOST_COPIED: u64 = 512 << 10;
/// The daemon needs its other descriptors. Further files are looked for at their paths.
const MOST_OPEN: usize = 192;

/// So that all processes that map a file share its descriptor or copy.
static HELD: LazyLock<Mutex<FxHashMap<Identity, Weak<Module>>>> = LazyLock::new(Mutex::default);

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Identity {
    device: u64,
    pub version: Version,
    pub build_id: Option<BuildId>,
}

pub struct Module {
    pub identity: Identity,
    /// Where it lay, as the kernel tells it. Separate debug files are looked for from there.
    pub path: PathBuf,
    /// The folder in /proc of a process that has mapped it.
    pub process: Option<PathBuf>,
    /// User and group.
    pub owner: Option<(u32, u32)>,
    contents: Option<Contents>,
}

impl PartialEq for Module {
    fn eq(&self, other: &Self) -> bool {
        self.identity == other.identity
    }
}

impl Module {
    /// `None` if the file is not ELF.
    pub fn hold(file: File, path: PathBuf, process: Option<PathBuf>) -> Option<Arc<Self>> {
        let metadata = file.metadata().ok()?;
        let is_read_only =
            || fstatvfs(&file).is_ok_and(|it| it.flags().contains(FsFlags::ST_RDONLY));
        let is_copied = metadata.size() <= MOST_COPIED && !is_read_only();
        let file = Contents::from(file);
        let build_id = elf::early_build_id(&file).ok()?;
        let identity = Identity { device: metadata.dev(), version: (&metadata).into(), build_id };

        let mut held = HELD.lock().expect("no holder panics");
        if let Some(module) = held.get(&identity).and_then(Weak::upgrade) {
            return Some(module);
        }
        held.retain(|_, module| module.strong_count() > 0);
        let contents = if is_copied {
            Some(Contents::Copy(file.read(0, metadata.size()).into()))
        } else {
            let is_open = |it: &Arc<Self>| matches!(it.contents, Some(Contents::Open(_)));
            let open = held.values().filter_map(Weak::upgrade).filter(is_open).count();
            (open < MOST_OPEN).then_some(file)
        };
        let owner = Some((metadata.uid(), metadata.gid()));
        let module = Arc::new(Self { identity: identity.clone(), path, process, owner, contents });
        held.insert(identity, Arc::downgrade(&module));
        Some(module)
    }

    /// One that is held already, and that looks like this file from the outside.
    pub fn like(file: &Metadata) -> Option<Arc<Self>> {
        let held = HELD.lock().expect("no holder panics");
        let is_alike = |it: &Identity| (it.device, it.version) == (file.dev(), file.into());
        held.iter().filter(|(identity, _)| is_alike(identity)).find_map(|(_, it)| it.upgrade())
    }

    /// One that is held already, and that was this version of the file at `path`.
    pub(crate) fn of_version(path: &str, version: FileVersion) -> Option<Arc<Self>> {
        let held = HELD.lock().expect("no holder panics");
        held.values().filter_map(Weak::upgrade).find(|it| it.is_version(path, Some(version)))
    }

    pub(crate) fn is_version(&self, path: &str, version: Option<FileVersion>) -> bool {
        Some(self.identity.version.stored()) == version && self.path.as_os_str() == path
    }

    /// One whose bytes have come from another machine.
    pub fn copied(identity: Identity, path: PathBuf, bytes: Vec<u8>) -> Arc<Self> {
        let contents = Some(Contents::Copy(bytes.into()));
        Arc::new(Self { identity, path, process: None, owner: None, contents })
    }

    pub fn is_copy(&self) -> bool {
        matches!(self.contents, Some(Contents::Copy(_)))
    }

    /// `None` if the file is gone, or was written to before `read` had finished.
    pub fn read<T>(&self, read: impl FnOnce(&Contents) -> Option<T>) -> Option<T> {
        let Identity { version, build_id, .. } = &self.identity;
        let at_path = || open_regular(&self.path, |it| Version::from(it) == *version);
        let contents = self.contents.clone().or_else(|| at_path().map(Contents::from))?;
        let result = read(&contents)?;
        let has_version = match &contents {
            Contents::Copy(bytes) => bytes.len() as u64 == version.size,
            Contents::Open(file) => Version::from(&file.metadata().ok()?) == *version,
        };
        (has_version && elf::early_build_id(&contents).ok()? == *build_id).then_some(result)
    }
}
