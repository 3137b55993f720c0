//! Which code lies at an instruction's address.

use hmtt_protocol::{Frame, PhysAddr, VirtAddr};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::compile::{Area, Known, MappedPage};
use crate::names::{FileId, MappingId, ProcessId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Code {
    /// And the offset there.
    File(FileId, u64),
    /// Code that has no file, as a compiler's at run time.
    Elsewhere(MappingId, ProcessId, VirtAddr),
    /// The frame has held several, and a store of either may be written back now.
    Several,
}

impl Code {
    pub fn at(process: ProcessId, area: Area, address: VirtAddr) -> Self {
        match area.file {
            Some(file) => Self::File(file, area.offset_of(address)),
            None => Self::Elsewhere(area.mapping, process, address),
        }
    }
}

/// The pages of files that each frame has held as code. Their stores outlive their mappings.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct FormerCode(FxHashMap<Frame, Known<(FileId, u64)>>);

impl FormerCode {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// The page, which lies in `area`, has given up the frame.
    pub fn add(&mut self, frame: Frame, page: MappedPage, area: Area) {
        if let Some(file) = area.file.filter(|_| area.mapping == page.mapping) {
            self.0.entry(frame).or_default().add((file, area.offset_of(page.vaddr())));
        }
    }

    /// The code that may have made a store from this address, if `present` lies there now.
    pub fn or_present(&self, address: PhysAddr, present: Option<Code>) -> Option<Code> {
        let former = match self.0.get(&address.frame()) {
            None | Some(Known::Nothing) => return present,
            Some(&Known::One((file, page))) => {
                Code::File(file, page.wrapping_add(address.page_offset()))
            }
            Some(Known::Several) => Code::Several,
        };
        Some(if present.is_none_or(|it| it == former) { former } else { Code::Several })
    }
}
