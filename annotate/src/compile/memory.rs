//! Events about the frames of processes: mappings and pages.

use std::ops::Range;

use hmtt_protocol::event::{KernelEvent, Mapping, Origin};
use hmtt_protocol::is_tracer_mapping;
use hmtt_protocol::{PAGE_SIZE, PhysAddr, VirtAddr};
use rangemap::RangeMap;
use rustc_hash::FxHashMap;

use super::change::{Area, Change, MappedPage, Step};
use super::output::{Output, When};
use super::preparation::Start;
use crate::names::{BuildId, FileId, MappingId, ProcessId, kernel};

/// No single run of pages or DMA buffer is larger.
const MAX_RUN: u64 = 16 << 30;

/// Pages that are contiguous in both addresses.
#[derive(Clone, Copy)]
pub(super) struct PageRun {
    pub process: ProcessId,
    pub vaddr: VirtAddr,
    pub paddr: PhysAddr,
    pub size: u64,
}

#[derive(Clone, Copy, PartialEq)]
struct Named {
    mapping: MappingId,
    is_tracer: bool,
    may_hold_heap: bool,
    start: u64,
}

/// The names of one process's addresses.
#[derive(Default)]
pub(super) struct Mappings {
    by_address: RangeMap<u64, Named>,
    by_name: FxHashMap<String, MappingId>,
    /// For pages outside any mapping, which are all that a classic trace has.
    anonymous: Option<MappingId>,
}

/// Allocators take their memory from anonymous mappings, and not from files, stacks or the vDSO.
pub(super) fn may_hold_heap(mapping: &Mapping) -> bool {
    let is_private_file = mapping.name.starts_with('/') && !mapping.shared;
    !(is_private_file || mapping.name == "[stack]" || mapping.name.starts_with("[v"))
}

impl Mappings {
    fn id(&mut self, process: ProcessId, name: &str, out: &mut Output) -> MappingId {
        let new = || out.catalogue.add_mapping(Some(process), name);
        *self.by_name.entry(name.into()).or_insert_with(new)
    }

    pub fn without_heap(&self) -> impl Iterator<Item = Range<u64>> {
        let all = self.by_address.iter();
        all.filter(|(_, named)| !named.may_hold_heap).map(|(range, _)| range.clone())
    }

    pub fn declare(
        &mut self,
        process: ProcessId,
        range: Range<u64>,
        (mapping, build_id, file): (&Mapping, Option<BuildId>, Option<FileId>),
        out: &mut Output,
    ) {
        let Mapping { ref name, file_offset, writable, executable, shared, .. } = *mapping;
        let (start, end) = (VirtAddr(range.start), VirtAddr(range.end));
        let (is_tracer, may_hold_heap) = (is_tracer_mapping(name), may_hold_heap(mapping));
        let mapping = self.id(process, name, out);
        self.by_address.insert(range, Named { mapping, is_tracer, may_hold_heap, start: start.0 });
        let area =
            Area { mapping, start, file_offset, build_id, file, writable, executable, shared };
        out.at_earliest(Change::Area { process, start, end, area });
    }

    /// The page at `vaddr`, and where its mapping ends.
    fn page(&mut self, process: ProcessId, vaddr: VirtAddr, out: &mut Output) -> (MappedPage, u64) {
        if let Some((range, named)) = self.by_address.get_key_value(&vaddr.0) {
            let page = MappedPage::new(process, vaddr, named.mapping).of_tracer(named.is_tracer);
            return (page, range.end);
        }
        (MappedPage::new(process, vaddr, self.anonymous(process, out)), u64::MAX)
    }

    pub fn anonymous(&mut self, process: ProcessId, out: &mut Output) -> MappingId {
        let mapping = self.anonymous.unwrap_or_else(|| self.id(process, "[anon]", out));
        *self.anonymous.insert(mapping)
    }

    /// Where the mapping starts that has this address, unless it is a file's or the first stack.
    pub fn anonymous_start(&self, address: u64) -> Option<u64> {
        self.by_address.get(&address).filter(|named| named.may_hold_heap).map(|named| named.start)
    }

    /// `start` is given for fresh frames, where the trace shows their preparation.
    pub fn map(&mut self, run: PageRun, origin: Origin, start: Option<Start>, out: &mut Output) {
        let is_tracer = out.catalogue.process(run.process).tracer;
        let mut done = 0;
        while done < run.size {
            let vaddr = VirtAddr(run.vaddr.0.wrapping_add(done));
            let paddr = PhysAddr(run.paddr.0.wrapping_add(done));
            let (page, end) = self.page(run.process, vaddr, out);
            let page = page.of_file(origin == Origin::File).of_tracer(is_tracer);
            let size = (run.size - done).min(end - vaddr.0).max(1).next_multiple_of(PAGE_SIZE);
            let hold = Hold { page, paddr, size };
            if let Some(Start { likely, possible }) = start {
                possible.into_iter().for_each(|at| hold.step(at, Step::MayPrepare, out));
                hold.step(likely, Step::Prepare, out);
                hold.step(out.when.best, Step::Fresh, out);
            } else {
                hold.in_interval([Step::Claim, Step::Confirm], Step::Map, out);
            }
            done += size;
        }
    }
}

/// With `is_by_another`, no thread of the process has done it.
pub(super) fn unmap(
    PageRun { process, vaddr, paddr, size }: PageRun,
    is_by_another: bool,
    out: &mut Output,
) {
    // The replay knows the page's mapping from its hold.
    let hold = Hold {
        page: MappedPage::new(process, vaddr, kernel::OTHER).taken_away(is_by_another),
        paddr,
        size,
    };
    hold.in_interval([Step::Doubt, Step::Release], Step::Unmap, out);
}

struct Hold {
    page: MappedPage,
    paddr: PhysAddr,
    size: u64,
}

impl Hold {
    fn in_interval(&self, [first, last]: [Step; 2], both: Step, out: &mut Output) {
        let When { earliest, latest, .. } = out.when;
        if earliest == latest {
            self.step(latest, both, out);
        } else {
            self.step(earliest, first, out);
            self.step(latest, last, out);
        }
    }

    fn step(&self, at: u64, step: Step, out: &mut Output) {
        let (frame, count) = (self.paddr.frame(), self.size.div_ceil(PAGE_SIZE) as u32);
        out.emit(at, Change::Hold { page: self.page, frame, count, step, noted: out.when.noted });
    }
}

/// Such an event would take minutes to replay.
pub(super) fn is_too_large(event: &KernelEvent) -> bool {
    use KernelEvent::{Dma, Map, Unmap};
    matches!(*event, Map { size, .. } | Unmap { size, .. } | Dma { size, .. } if size > MAX_RUN)
}
