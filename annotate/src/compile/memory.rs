//! Events about the frames of processes: mappings and pages.

use std::ops::Range;
use std::time::Duration;

use hmtt_protocol::event::{KernelEvent, Mapping, Origin};
use hmtt_protocol::is_tracer_mapping;
use hmtt_protocol::{PAGE_SIZE, PhysAddr, VirtAddr};
use rangemap::RangeMap;
use rustc_hash::FxHashMap;

use super::change::{Area, Change, MappedPage, Step};
use super::output::{Output, When};
use crate::names::{BuildId, FileId, MappingId, ProcessId, kernel};

/// A frame is being prepared for this long before it is mapped, and 2 ns more for each byte.
const LOOK_AHEAD_NS: u64 = 100_000;
/// The longest that a frame's preparation is taken to last.
pub(crate) const MAX_LOOK_AHEAD: Duration = Duration::from_millis(10);
/// For so long, a thread that prepares a frame is taken to wait for a CPU at most.
const LONGEST_PAUSE_NS: f64 = 20e6;
/// No single run of pages or DMA buffer is larger.
const MAX_RUN: u64 = 16 << 30;

/// In cycles, for so many bytes.
pub(super) fn look_ahead(size: u64, cycles_per_ns: f64) -> u64 {
    let ns = (LOOK_AHEAD_NS + 2 * size).min(MAX_LOOK_AHEAD.as_nanos() as u64);
    (ns as f64 * cycles_per_ns) as u64
}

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

    /// Where the trace shows the kernel's preparation of fresh frames, `timing` has the cycles in a
    /// nanosecond, and when the event's thread was last on no CPU.
    pub fn map(
        &mut self,
        run: PageRun,
        origin: Origin,
        timing: Option<(f64, Range<u64>)>,
        out: &mut Output,
    ) {
        let When { earliest, best, .. } = out.when;
        let sees_kernel = out.catalogue.session().is_some_and(|it| it.has_kernel_frames);
        let starts = timing.filter(|_| origin == Origin::Fresh).map(|(rate, pause)| {
            let look_ahead = look_ahead(run.size, rate);
            let start = earliest.min(best.saturating_sub(look_ahead));
            // The thread may have been preempted on its way, and its work then lies before that pause.
            let before = pause.start.saturating_sub(pause.end.saturating_sub(start));
            let is_near = sees_kernel
                && pause.start > 0
                && best.saturating_sub(before) as f64 <= LONGEST_PAUSE_NS * rate;
            (start, Some(before).filter(|before| pause.end > start && *before < start && is_near))
        });
        let is_tracer = out.catalogue.process(run.process).tracer;
        let mut done = 0;
        while done < run.size {
            let vaddr = VirtAddr(run.vaddr.0.wrapping_add(done));
            let paddr = PhysAddr(run.paddr.0.wrapping_add(done));
            let (page, end) = self.page(run.process, vaddr, out);
            let page = page.of_file(origin == Origin::File).of_tracer(is_tracer);
            let size = (run.size - done).min(end - vaddr.0).max(1).next_multiple_of(PAGE_SIZE);
            let hold = Hold { page, paddr, size };
            if let Some((start, before_pause)) = starts {
                before_pause.into_iter().for_each(|at| hold.step(at, Step::MayPrepare, out));
                hold.step(start, Step::Prepare, out);
                hold.step(best, Step::Fresh, out);
            } else {
                hold.in_interval([Step::Claim, Step::Confirm], Step::Map, out);
            }
            done += size;
        }
    }
}

pub(super) fn unmap(PageRun { process, vaddr, paddr, size }: PageRun, out: &mut Output) {
    // The replay knows the page's mapping from its hold.
    let hold = Hold { page: MappedPage::new(process, vaddr, kernel::OTHER), paddr, size };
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
