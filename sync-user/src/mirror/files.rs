//! The mapped files and the cgroups, by the keys that the hooks give their names.

use hmtt_hook_abi::{Area, FileVersion, PathPart};
use hmtt_protocol::PAGE_SIZE;
use hmtt_protocol::event::Mapping;
use rustc_hash::FxHashMap;

use crate::hooks::text;
use crate::names::{self, Version};

pub const UNNAMED: &str = "[unnamed]";

#[derive(Default)]
pub struct Files {
    known: FxHashMap<u64, File>,
    /// From before the last [`Self::retire`]: records in the ring may still use these keys.
    retired: FxHashMap<u64, File>,
    /// By key and CPU, the end of a path and how many names it has.
    partial: FxHashMap<(u64, u16), (String, u32)>,
}

#[derive(Default)]
struct File {
    /// Empty until its last part has come.
    path: String,
    /// `None` for shared data, whose key outlasts its changes.
    version: Option<Version>,
    /// The outer `None` until that version of the file could be read.
    build_id: Option<Option<Vec<u8>>>,
}

impl Files {
    const LIMIT: usize = 1 << 15;

    pub fn add_version(&mut self, file: &FileVersion) {
        self.known.entry(file.key).or_default().version = Some(Version {
            inode: file.inode as u32,
            size: file.size,
            modified: (file.modified_seconds as i64, file.modified_nanos as i64),
        });
    }

    pub fn add_part(&mut self, cpu: u16, part: &PathPart) {
        let (rest, depth) = match self.partial.remove(&(part.key, cpu)) {
            Some(partial) if part.depth != 0 => partial,
            _ => (String::new(), 0),
        };
        if depth != part.depth {
            return;
        }
        let name = text(&part.name);
        let path = match part.role {
            PathPart::SPECIAL => name,
            PathPart::ROOT if name.is_empty() || name == "/" => rest,
            _ => format!("/{name}{rest}"),
        };
        if part.role == PathPart::INNER {
            self.partial.insert((part.key, cpu), (path, depth + 1));
        } else if !path.is_empty() {
            self.known.entry(part.key).or_default().path = path;
        }
    }

    pub fn are_many(&self) -> bool {
        self.known.len() + self.partial.len() > Self::LIMIT
    }

    pub fn retire(&mut self) {
        self.retired = std::mem::take(&mut self.known);
        self.partial.clear();
    }

    pub fn version(&self, key: u64) -> Option<Version> {
        self.known.get(&key).or_else(|| self.retired.get(&key))?.version
    }

    pub fn path(&self, key: u64) -> Option<&str> {
        Some(&self.known.get(&key).or_else(|| self.retired.get(&key))?.path)
    }

    /// The process `pid` has mapped the area.
    pub fn describe(&mut self, area: &Area, pid: u32) -> Mapping {
        let file = self.known.get_mut(&area.name).or(self.retired.get_mut(&area.name));
        let mut file = file.filter(|file| !file.path.is_empty());
        let build_id = file.as_mut().and_then(|file| file.build_id(area, pid));
        let executable = area.flags & Area::EXECUTE != 0;
        let version = file.as_ref().and_then(|file| file.version).filter(|_| executable);
        let name = match area.name {
            Area::ANONYMOUS => "[anon]",
            Area::HEAP => "[heap]",
            Area::STACK => "[stack]",
            _ => file.map_or(UNNAMED, |file| &file.path),
        };
        let is_file = area.name & Area::NAMED != 0;
        Mapping {
            name: name.into(),
            file_offset: if is_file { area.page_offset.wrapping_mul(PAGE_SIZE) } else { 0 },
            writable: area.flags & Area::WRITE != 0,
            executable,
            shared: area.flags & Area::MAY_SHARE != 0,
            build_id,
            version: version.map(Version::stored),
        }
    }
}

impl File {
    fn build_id(&mut self, area: &Area, pid: u32) -> Option<Vec<u8>> {
        let version = self.version.filter(|version| version.size != 0)?;
        if self.build_id.is_none() {
            let file_offset = area.page_offset.wrapping_mul(PAGE_SIZE);
            let path = self.path.as_str().into();
            let area = names::Area { start: area.start, end: area.end, file_offset, path };
            self.build_id = area.build_id(pid, version);
        }
        self.build_id.clone()?
    }
}
