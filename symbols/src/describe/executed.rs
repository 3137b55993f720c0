//! Finds the places in files that the instructions of records and samples lie at.
//!
//! It may find too many, as for a frame that two files have had: the annotator knows which is meant.

use std::collections::BTreeSet;

use hmtt_protocol::event::{Body, Event, KernelEvent, MeasurementEvent};
use hmtt_protocol::{PAGE_SIZE, SpaceId};
use rangemap::RangeMap;
use rustc_hash::FxHashMap;

/// A file's number, and what to add to an address for the offset in it.
type Mapped = (usize, u64);

#[derive(Default)]
pub struct Executed {
    code: FxHashMap<SpaceId, RangeMap<u64, Mapped>>,
    spaces: FxHashMap<u32, SpaceId>,
    /// By physical address, each file's page that has lain there.
    pages: FxHashMap<u64, Vec<(usize, u64)>>,
    /// By the file's number.
    pub offsets: FxHashMap<usize, BTreeSet<u64>>,
    pub in_kernel: BTreeSet<u64>,
}

impl Executed {
    /// `file` is the number of the one whose code a `Mapping` maps.
    #[inline]
    pub fn see(&mut self, event: &Event, file: Option<usize>) {
        match event.body {
            Body::Kernel(KernelEvent::Mapping { space, vaddr, size, ref mapping }) => {
                let range = vaddr.0..vaddr.0.saturating_add(size);
                let code = self.code.entry(space).or_default();
                self.spaces.insert(event.pid, space);
                match file {
                    _ if range.is_empty() => {}
                    Some(file) => {
                        code.insert(range, (file, mapping.file_offset.wrapping_sub(vaddr.0)))
                    }
                    None => code.remove(range),
                }
            }
            Body::Kernel(KernelEvent::Map { space, vaddr, paddr, size, .. }) => {
                let run = vaddr.0..vaddr.0.saturating_add(size);
                for (range, &(file, distance)) in
                    self.code.get(&space).into_iter().flat_map(|it| it.overlapping(&run))
                {
                    for page in (range.start.max(run.start)..range.end.min(run.end))
                        .step_by(PAGE_SIZE as usize)
                    {
                        let known =
                            self.pages.entry(paddr.0.wrapping_add(page - run.start)).or_default();
                        let own = (file, page.wrapping_add(distance));
                        known.extend((!known.contains(&own)).then_some(own));
                    }
                }
            }
            Body::Kernel(KernelEvent::ProcessEnd { space }) => _ = self.code.remove(&space),
            Body::Measurement(MeasurementEvent::Sample { ip, .. }) => {
                let code = self.spaces.get(&event.pid).and_then(|space| self.code.get(space));
                if let Some(&(file, distance)) = code.and_then(|code| code.get(&ip.0)) {
                    self.offsets.entry(file).or_default().insert(ip.0.wrapping_add(distance));
                } else if (ip.0 as i64) < 0 {
                    self.in_kernel.insert(ip.0);
                }
            }
            _ => {}
        }
    }

    /// The physical address of a program's instruction, or the virtual address of the kernel's.
    pub fn add(&mut self, code: u64) {
        if (code as i64) < 0 {
            self.in_kernel.insert(code);
        }
        for &(file, page) in self.pages.get(&(code - code % PAGE_SIZE)).into_iter().flatten() {
            self.offsets.entry(file).or_default().insert(page.wrapping_add(code % PAGE_SIZE));
        }
    }
}
