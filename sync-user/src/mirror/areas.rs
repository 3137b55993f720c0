//! The mappings that have been reported, and the names of their files.

use std::collections::BTreeMap;

use hmtt_hook_abi::{Area, Cause, PathPart, entry};
use hmtt_protocol::PAGE_SIZE;
use hmtt_protocol::event::{Mapping, Origin};
use rustc_hash::FxHashMap;

use super::text;

/// The mappings of one address space, by their start.
#[derive(Default)]
pub struct Areas(BTreeMap<u64, Area>);

impl Areas {
    /// Returns whether the area is news.
    pub fn note(&mut self, area: &Area) -> bool {
        if area.end == 0 || self.0.get(&area.start) == Some(area) {
            return false;
        }
        let before = self.at(area.start).map_or(area.start, |before| before.start);
        let overlapped: Vec<_> = self.0.extract_if(before..area.end, |_, _| true).collect();
        for (_, old) in overlapped {
            if old.start < area.start {
                self.0.insert(old.start, Area { end: area.start, ..old });
            }
            if old.end > area.end {
                let page_offset = old.page_offset + (area.end - old.start) / PAGE_SIZE;
                self.0.insert(area.end, Area { start: area.end, page_offset, ..old });
            }
        }
        self.0.insert(area.start, *area);
        true
    }

    pub fn at(&self, vaddr: u64) -> Option<&Area> {
        self.0.range(..=vaddr).next_back().map(|(_, area)| area).filter(|area| area.end > vaddr)
    }
}

/// In a private mapping of a file, only a private copy is ever writable or dirty.
pub fn origin(area: &Area, cause: u8, value: u64) -> Origin {
    let is_copy = area.flags & Area::MAY_SHARE == 0
        && value & (entry::WRITABLE | entry::DIRTY | entry::SAVED_DIRTY) != 0;
    let is_new = cause == Cause::Fault as u8 || cause == Cause::Fill as u8;
    if area.name & Area::NAMED != 0 && !is_copy {
        Origin::File
    } else if is_new && value & entry::SPECIAL == 0 {
        Origin::Fresh
    } else {
        Origin::Existing
    }
}

/// Paths by the key that the hooks gave them.
#[derive(Default)]
pub struct Names {
    known: FxHashMap<u64, String>,
    /// From before the last [`Self::retire`]: records in the ring may still use these keys.
    retired: FxHashMap<u64, String>,
    /// By key and CPU, the end of a path and how many names it has.
    partial: FxHashMap<(u64, u16), (String, u32)>,
}

impl Names {
    const LIMIT: usize = 1 << 15;

    pub fn add(&mut self, cpu: u16, part: &PathPart) {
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
            self.known.insert(part.key, path);
        }
    }

    pub fn are_many(&self) -> bool {
        self.known.len() + self.partial.len() > Self::LIMIT
    }

    pub fn retire(&mut self) {
        self.retired = std::mem::take(&mut self.known);
        self.partial.clear();
    }

    pub fn describe(&self, area: &Area) -> Mapping {
        let name = match area.name {
            Area::ANONYMOUS => "[anon]",
            Area::HEAP => "[heap]",
            Area::STACK => "[stack]",
            key => self.known.get(&key).or(self.retired.get(&key)).map_or("[unnamed]", |name| name),
        };
        let is_file = area.name & Area::NAMED != 0;
        Mapping {
            name: name.into(),
            file_offset: if is_file { area.page_offset.wrapping_mul(PAGE_SIZE) } else { 0 },
            writable: area.flags & Area::WRITE != 0,
            executable: area.flags & Area::EXECUTE != 0,
            shared: area.flags & Area::MAY_SHARE != 0,
            build_id: None,
        }
    }
}
