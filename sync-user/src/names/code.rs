//! Learns from the kernel which files a process has mapped as code.

use std::ffi::OsStr;
use std::fs::{self, File, Metadata};
use std::io::Read;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, Mutex, Weak};

use hmtt_ring_abi::SHIM_FILE;
use hmtt_symbols::{Contents, Module, Version, build_id_of_any_class, open_regular};
use rangemap::RangeMap;
use rustc_hash::FxHashMap;

use crate::target::proc_is_ours;

/// A mapping of a file.
#[derive(Clone, PartialEq)]
pub struct Area {
    pub start: u64,
    pub end: u64,
    pub file_offset: u64,
    pub path: PathBuf,
}

/// What /proc tells of an area besides.
#[derive(Clone, PartialEq)]
pub struct Listed {
    pub area: Area,
    inode: u64,
    /// Where the start of the file is mapped.
    header: Option<u64>,
}

impl Area {
    /// Reaches the file even if it is deleted or in a container.
    fn link(&self, process: &Path) -> PathBuf {
        process.join(format!("map_files/{:x}-{:x}", self.start, self.end))
    }

    /// Opens that version of the file, which the process need not have any more.
    pub fn open(&self, process: Option<&Path>, version: Version) -> Option<File> {
        let open = |path: &Path| open_regular(path, |it| Version::from(it) == version);
        process.and_then(|process| open(&self.link(process))).or_else(|| open(&self.path))
    }

    /// The build id, if any, of that version of the file. `None` if that version is out of reach.
    pub fn build_id(&self, pid: u32, version: Version) -> Option<Option<Vec<u8>>> {
        let file = Arc::new(self.open(live_folder(pid).as_deref(), version)?);
        let id = build_id_of_any_class(&Contents::Open(file.clone()));
        // It may have been written to while it was read.
        (Version::from(&file.metadata().ok()?) == version).then(|| id.map(|id| id.bytes))
    }
}

impl Listed {
    pub fn open(&self, process: &Path) -> Option<File> {
        // Only root may follow the link.
        open_regular(&self.area.link(process), |_| true)
            .or_else(|| open_regular(&self.area.path, |it| it.ino() == self.inode))
    }

    /// A file on a server, or below an overlay, can change behind the pages that are mapped.
    fn is_in_memory(&self, module: &Module, memory: Option<&File>) -> bool {
        let (Some(id), Some(header), Some(memory)) =
            (&module.identity.build_id, self.header, memory)
        else {
            return true;
        };
        let mut found = vec![0; id.bytes.len()];
        memory.read_exact_at(&mut found, header + id.file_offset).is_err() || found == id.bytes
    }
}

/// The folder in /proc of a thread that has the process's memory, which the first may have left.
pub fn live_folder(pid: u32) -> Option<PathBuf> {
    let first = Path::new("/proc").join(number_in_proc(pid)?.to_string());
    let is_live = |folder: &PathBuf| fs::read_link(folder.join("exe")).is_ok();
    if is_live(&first) {
        return Some(first);
    }
    let threads = fs::read_dir(first.join("task")).ok()?.flatten();
    threads.map(|thread| Path::new("/proc").join(thread.file_name())).find(is_live)
}

/// After a bare `unshare --pid`, /proc counts otherwise than we do.
fn number_in_proc(pid: u32) -> Option<u32> {
    static IS_OURS: LazyLock<bool> = LazyLock::new(proc_is_ours);
    if *IS_OURS {
        return Some(pid);
    }
    // SAFETY: the call takes numbers, and nothing else owns the descriptor that it returns.
    let handle = unsafe {
        let number = libc::syscall(libc::SYS_pidfd_open, pid, 0);
        (number >= 0).then(|| OwnedFd::from_raw_fd(number as i32))?
    };
    let facts = fs::read_to_string(format!("/proc/self/fdinfo/{}", handle.as_raw_fd())).ok()?;
    facts.lines().find_map(|line| line.strip_prefix("Pid:")?.trim().parse().ok())
}

/// `None` if the process has ended.
pub fn executable_areas(process: &Path) -> Option<Vec<Listed>> {
    // As bytes, since a path need not be text.
    let maps = read_generated(&process.join("maps")).filter(|maps| !maps.is_empty())?;
    let (mut areas, mut header) = (Vec::new(), None);
    for (area, inode, is_code) in maps.split(|byte| *byte == b'\n').filter_map(parse_mapping) {
        if area.file_offset == 0 {
            header = Some((inode, area.start));
        }
        if is_code {
            let header = header.filter(|(file, _)| *file == inode).map(|(_, start)| start);
            areas.push(Listed { area, inode, header });
        }
    }
    Some(areas)
}

/// A file of /proc has no size, so `fs::read` would begin with many tiny reads.
fn read_generated(path: &Path) -> Option<Vec<u8>> {
    let mut bytes = Vec::with_capacity(4096);
    File::open(path).ok()?.read_to_end(&mut bytes).ok()?;
    Some(bytes)
}

/// The area, its inode and whether it is executable. `None` unless it maps a file.
fn parse_mapping(line: &[u8]) -> Option<(Area, u64, bool)> {
    let (numbers, path) = line.split_at(line.iter().position(|byte| *byte == b'/')?);
    let mut fields = str::from_utf8(numbers).ok()?.split([' ', '-']).filter(|it| !it.is_empty());
    let hexadecimal = |field: Option<&str>| u64::from_str_radix(field?, 16).ok();
    let (start, end) = (hexadecimal(fields.next())?, hexadecimal(fields.next())?);
    let inode = fields.next_back()?.parse().ok()?;
    let file_offset = hexadecimal(fields.nth_back(1))?;
    let is_code = fields.any(|rights| rights.contains('x'));
    let path = OsStr::from_bytes(path.strip_suffix(b" (deleted)").unwrap_or(path)).into();
    Some((Area { start, end, file_offset, path }, inode, is_code))
}

/// The modules of one process, from one `exec` to the next. Its threads share them.
#[derive(Clone)]
pub struct Code(Arc<Mutex<Image>>);

struct Image {
    key: Option<Key>,
    areas: RangeMap<u64, Held>,
}

/// The pid, and what an `exec` changes: the auxiliary vector and the program's device and inode.
type Key = (u32, Vec<u8>, u64, u64);

#[derive(Clone, PartialEq)]
struct Held {
    listed: Listed,
    module: Arc<Module>,
    /// It was there when the process first asked for a ring.
    is_original: bool,
}

fn key(pid: u32, process: &Path) -> Option<Key> {
    let program = fs::metadata(process.join("exe")).ok()?;
    Some((pid, read_generated(&process.join("auxv"))?, program.dev(), program.ino()))
}

impl Code {
    /// To be called while a thread of the process waits, since it may be gone soon afterwards.
    pub fn of(pid: u32) -> Self {
        static IMAGES: LazyLock<Mutex<FxHashMap<Key, Weak<Mutex<Image>>>>> =
            LazyLock::new(Mutex::default);
        let mut images = IMAGES.lock().expect("no holder panics");
        let key = live_folder(pid).and_then(|process| key(pid, &process));
        if let Some(image) = key.as_ref().and_then(|key| images.get(key)?.upgrade()) {
            return Self(image);
        }
        let mut image = Image { key: key.clone(), areas: RangeMap::new() };
        image.read(None);
        let image = Arc::new(Mutex::new(image));
        if images.len() == images.capacity() {
            images.retain(|_, image| image.strong_count() > 0);
        }
        images.extend(key.map(|key| (key, Arc::downgrade(&image))));
        Self(image)
    }

    /// The module at `address`, which the process says is `bias` above its place in the file `claimed`.
    ///
    /// Unless the thread `is_waiting` for us, another library may have taken the place since.
    pub fn find(
        &self,
        address: u64,
        bias: u64,
        claimed: &Path,
        is_waiting: bool,
    ) -> Option<Arc<Module>> {
        let mut image = self.0.lock().expect("no holder panics");
        let is_current = image.at(address).is_some_and(|held| image.still_has(held))
            || image.read(Some(address)).is_some();
        let Held { listed: Listed { area, .. }, module, is_original } = image.at(address)?;
        let is_the_same = *is_original
            || (is_waiting && is_current)
            || area.path.file_name() == claimed.file_name();
        (is_the_same && area.start.wrapping_sub(area.file_offset) == bias).then(|| module.clone())
    }
}

impl Image {
    fn at(&self, address: u64) -> Option<&Held> {
        self.areas.get(&address)
    }

    fn folder(&self) -> Option<PathBuf> {
        live_folder(self.key.as_ref()?.0)
    }

    fn still_has(&self, Held { listed, module, .. }: &Held) -> bool {
        let is_it = |file: Metadata| Version::from(&file) == module.identity.version;
        self.folder().is_some_and(|process| {
            fs::metadata(listed.area.link(&process)).is_ok_and(is_it)
                && listed.is_in_memory(module, File::open(process.join("mem")).ok().as_ref())
        })
    }

    /// Takes in the area at `address`, or at first all of them. `None` if there is no such area, as
    /// when the process has ended or called `exec`.
    fn read(&mut self, address: Option<u64>) -> Option<()> {
        let process = self.folder()?;
        let memory = File::open(process.join("mem")).ok();
        let mut areas = executable_areas(&process)?;
        areas.retain(|it| address.is_none_or(|at| (it.area.start..it.area.end).contains(&at)));
        // It is in few stacks, and is not worth a copy for each process.
        areas.retain(|it| address.is_some() || !it.area.path.ends_with(SHIM_FILE));
        let modules = areas.iter().map(|listed| {
            let is_mapped = |module: &Arc<Module>| listed.is_in_memory(module, memory.as_ref());
            // Most libraries are held for another process already, and opening costs far more.
            let file = fs::metadata(listed.area.link(&process)).ok();
            file.and_then(|file| Module::like(&file)).filter(is_mapped).or_else(|| {
                let path = listed.area.path.clone();
                Module::hold(listed.open(&process)?, path, Some(process.clone())).filter(is_mapped)
            })
        });
        let modules: Vec<_> = modules.collect();
        (!areas.is_empty() && key(self.key.as_ref()?.0, &process) == self.key).then_some(())?;
        for (listed, module) in areas.into_iter().zip(modules) {
            let (range, is_original) = (listed.area.start..listed.area.end, address.is_none());
            match module {
                Some(module) => self.areas.insert(range, Held { listed, module, is_original }),
                None => self.areas.remove(range),
            }
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mapping_keeps_any_path_and_loses_only_the_mark_of_deletion() {
        let line = b"7f00-7f80 r-xp 00002000 fe:01 77      /a b/\xff-x.so (deleted)";
        let (area, inode, is_code) = parse_mapping(line).unwrap();
        assert_eq!((area.start, area.end, area.file_offset), (0x7f00, 0x7f80, 0x2000));
        assert_eq!(area.path.as_os_str().as_bytes(), b"/a b/\xff-x.so");
        assert_eq!((inode, is_code), (77, true));
        assert!(!parse_mapping(b"10-20 ---p 00000000 00:05 3 /x").unwrap().2);
        assert!(parse_mapping(b"10-20 rwxp 00000000 00:00 0   [anon:a/b]").is_none());
    }
}
