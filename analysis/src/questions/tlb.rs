//! Page walks, on the bus or within a modelled machine's caches: which pages they were for, and what huge pages would save.

use std::collections::BinaryHeap;

use hmtt_annotate::{Group, Key};
use hmtt_capture::{AccessKind, Manifest};
use hmtt_protocol::event::MeasurementEvent;

use super::prelude::*;
use crate::Grouping;
use crate::pass::{Running, pass};

const ENTRY_SIZE: u64 = 8;
const ENTRIES_PER_LINE: u64 = LINE_SIZE / ENTRY_SIZE;
const LEVEL_BITS: u32 = 9;
const HUGE_SHIFT: u32 = PAGE_SHIFT + LEVEL_BITS;
const GROUP_SIZE: u64 = ENTRIES_PER_LINE * PAGE_SIZE;
const TLB_WAYS: usize = 12;

#[derive(Clone, Debug, PartialEq)]
pub struct Options {
    /// How many huge pages the TLB would hold.
    pub entries: u32,
    /// How many walks to list in order.
    pub sequence: u32,
}

impl Default for Options {
    fn default() -> Self {
        Self { entries: 1536, sequence: 1000 }
    }
}

#[derive(Clone, Copy, Default)]
pub(crate) struct PageTable {
    /// 0 if the frame is no page table.
    level: u8,
    /// Cached walks are told later than they happen, so a table that is gone is remembered for them.
    is_freed: bool,
    /// Whether its process passes the filters. The walks themselves belong to the kernel's memory.
    is_selected: bool,
    process: Process,
    vaddr: u64,
}

pub(crate) enum Note {
    Table(Frame, PageTable),
    TableFreed(Frame),
    /// The middle of their time, and how many found each line in a cache.
    CachedWalks(u64, Vec<(PhysAddr, u64)>),
    ProcessEnd(Process),
    /// The processes that now have a thread in the filter's region.
    InRegion(Vec<Process>),
}

/// The eight pages whose entries share a line.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Pages {
    process: Process,
    vaddr: u64,
}

/// A walk does not say which object it was for, so it waits for the next read of its pages.
#[derive(Default)]
struct Waiting {
    /// Walks, and those that would remain with huge pages.
    counts: [u64; 2],
    /// Of the walks that may be among the first to be listed.
    times: Vec<u64>,
    /// Of the last read, or else of the first walk; and whether it passes the filters of objects.
    labels: Option<Labels>,
    is_selected: bool,
}

#[derive(Default)]
struct Credited {
    ranking: Ranking<(Pages, Row)>,
    breakdown: Breakdown<2>,
    /// The counts of pages to which no access ever crossed the bus.
    unplaced: [u64; 2],
    /// The earliest walks, each with its time.
    sequence: BinaryHeap<(u64, Pages)>,
    sequence_limit: usize,
}

pub(crate) struct Tlb {
    tables: FrameTable<PageTable>,
    counted: CountedTime,
    filters_objects: bool,
    /// Given with a region, since a walk names no thread.
    in_region: Option<Vec<Process>>,
    by_level: [u64; 6],
    /// If the capture tells of walks in the caches: how many, and which pages lately got a user noted.
    cached: Option<(u64, Box<[Option<Pages>]>)>,
    waiting: FxHashMap<Pages, Waiting>,
    /// Which pages may have walks waiting, to spare most accesses the look-up.
    hints: Box<[bool; 1 << 16]>,
    credited: Credited,
    huge_tlb: Vec<Vec<(Process, u64)>>,
    entries: u32,
}

impl Options {
    pub(crate) fn start(&self, setting: &Setting) -> Result<Tlb, Error> {
        let (trace, entries) = (setting.trace, self.entries.max(1));
        if !has_event(trace, |event| matches!(event, KernelEvent::PageTable { .. }))? {
            return Err(lacks_walks(trace));
        }
        Ok(Tlb {
            tables: FrameTable::default(),
            counted: setting.counted.clone(),
            filters_objects: trace.filter().has_objects(),
            in_region: None,
            by_level: [0; 6],
            cached: trace.manifest().has_stalls().then(|| (0, vec![None; 1 << 16].into())),
            waiting: FxHashMap::default(),
            hints: Box::new([false; 1 << 16]),
            credited: Credited { sequence_limit: self.sequence as usize, ..Credited::default() },
            huge_tlb: vec![Vec::new(); (entries as usize).div_ceil(TLB_WAYS)],
            entries,
        })
    }
}

/// Each row by site with its walks, and those that huge pages would leave.
type WalksBySite = Vec<(Group, [u64; 2])>;

/// Also the share of all walks that reached the bus.
pub(crate) fn walks_by_site(trace: &Trace) -> Result<(WalksBySite, f64), Error> {
    let setting = Setting::new(trace, Grouping::By(Key::Site.into()))?;
    let mut running = Running::new(Options::default().start(&setting)?);
    let run = pass(&setting, &mut [&mut running])?;
    let mut tlb = running.into_analysis();
    tlb.settle(|_| true);
    let walks = tlb.credited.breakdown.total()[0] + tlb.credited.unplaced[0];
    let on_bus = walks.saturating_sub(tlb.cached.as_ref().map_or(0, |(count, _)| *count));
    let rows = tlb.credited.breakdown.by_key(&run).map(|(_, site, counts)| (site, counts));
    Ok((rows.collect(), on_bus as f64 / walks.max(1) as f64))
}

fn lacks_walks(trace: &Trace) -> Error {
    let remedy =
        "`hmtt run --tlb` models them, and a real card sees the walks that miss the caches";
    Error::lacks(trace, "no reads of page tables", remedy)
}

impl Pages {
    fn hint(self) -> usize {
        ((self.vaddr / GROUP_SIZE) as u16 ^ (self.process.0 as u16).wrapping_mul(0x9e37)).into()
    }
}

impl Analysis for Tlb {
    const WANTS: Wants = Wants { events: true, pages: true, stalls: true, ..Wants::MODEL };
    type Note = Note;

    fn look(batch: &Batch, setting: &Setting, notes: &mut Vec<Note>) {
        let filter = setting.trace.filter();
        if let Some(region) = filter.region.as_ref().filter(|_| !batch.records.is_empty()) {
            let processes = batch.processes_in(region).map(|id| Process::of(Some(id)));
            notes.push(Note::InRegion(processes.collect()));
        }
        for placed in events_of(batch) {
            if let Body::Measurement(MeasurementEvent::CachedWalks { lines }) = &placed.event.body {
                let middle =
                    setting.trace.nanos(placed.cycle).saturating_sub(placed.event.span.0 / 2);
                notes.push(Note::CachedWalks(middle, lines.clone()));
            }
            let (Body::Kernel(event), process) = (&placed.event.body, Process::of(placed.process))
            else {
                continue;
            };
            notes.push(match *event {
                KernelEvent::PageTable { paddr, vaddr, level: level @ 1..=5, .. } => {
                    let passes = |id| filter.selects_process(batch.catalogue.process(id));
                    let is_selected = !filter.has_processes() || placed.process.is_some_and(passes);
                    let table =
                        PageTable { level, is_freed: false, is_selected, process, vaddr: vaddr.0 };
                    Note::Table(paddr.frame(), table)
                }
                KernelEvent::PageTableFree { paddr, .. } => Note::TableFreed(paddr.frame()),
                KernelEvent::ProcessEnd { .. } => Note::ProcessEnd(process),
                _ => continue,
            });
        }
    }

    fn note(&mut self, note: Note) {
        match note {
            Note::Table(frame, table) => *self.tables.entry(frame) = table,
            Note::TableFreed(frame) => self.tables.entry(frame).is_freed = true,
            Note::CachedWalks(time, lines) => {
                lines.into_iter().for_each(|(line, count)| self.cached_walks(time, line, count))
            }
            Note::ProcessEnd(ended) => self.settle(|process| process == ended),
            Note::InRegion(processes) => self.in_region = Some(processes),
        }
    }

    fn accesses(&mut self, accesses: Accesses) {
        for access in accesses {
            if access.source() == Source::PageWalk {
                if access.kind().is_none_or(|kind| kind == AccessKind::Walk) {
                    self.walk(access);
                }
                continue;
            }
            let vaddr = access.page().unwrap_or_default().0 & !(GROUP_SIZE - 1);
            let pages = Pages { process: access.process(), vaddr };
            if let Some((_, noted)) = self.cached.as_mut().filter(|_| access.page().is_some())
                && noted[pages.hint()].replace(pages) != Some(pages)
            {
                let is_selected = !self.filters_objects || access.is_selected();
                let waiting = self.waiting.entry(pages).or_default();
                if waiting.labels.is_none() || access.source() != Source::Preparation {
                    waiting.labels = Some(access.labels());
                    waiting.is_selected = is_selected;
                }
            }
            if self.hints[pages.hint()] & !access.is_write()
                && let Some(waiting) = self.waiting.get_mut(&pages)
            {
                self.hints[pages.hint()] = false;
                waiting.labels = Some(access.labels());
                waiting.is_selected = !self.filters_objects || access.is_selected();
                self.credited.take(pages, waiting);
            }
        }
    }

    fn finish(mut self, run: &Run) -> Result<Findings, Error> {
        self.settle(|_| true);
        let [walks, remaining] =
            [0, 1].map(|it| self.credited.breakdown.total()[it] + self.credited.unplaced[it]);
        self.by_level[1] = walks;
        let reads: u64 = self.by_level.iter().sum();
        let manifest = run.trace.manifest();
        if reads == 0 && self.cached.is_none() {
            return Err(lacks_walks(run.trace));
        }
        let mut findings = Findings::default();
        let has_model = manifest.machine.is_some()
            || manifest.notes.iter().any(|it| it == Manifest::MODELLED_TLB);
        let has_walks = has_model || !run.trace.trust().modelled;
        if !has_walks {
            findings.say(
                "This run had no --tlb, so these are the kernel's own reads of page tables, and \
                 say nothing about the TLB.",
            );
        }
        let saved = |walks: u64, left: u64| if has_walks { walks - left } else { 0 };
        let on_bus = walks.saturating_sub(self.cached.as_ref().map_or(0, |(count, _)| *count));
        findings.figure("walks", walks);
        findings.figure("walks_on_bus", on_bus);
        findings.figure("upper_level_reads", reads - walks);
        findings.figure("saved_by_huge_pages", saved(walks, remaining));
        let [all, on_bus, upper] = [walks, on_bus, reads - walks].map(Cell::Count);
        findings.say(match self.cached {
            Some(_) => format!(
                "The TLB missed {all} times for 4 KiB pages. {on_bus} of those walks reached the bus, and {upper} reads of higher levels."
            ),
            None => format!("{all} walks for 4 KiB pages reached the bus, and {upper} reads of higher levels."),
        });
        if walks >= FEWEST_FOR_ADVICE && has_walks {
            let saved = Cell::share(walks - remaining, walks);
            findings.say(format!("Huge pages would save {saved} of those walks."));
        }
        let layout = Layout {
            columns: "walks saved_by_huge_pages saved_share",
            cells: &|[walks, left]: [u64; 2]| {
                row![walks, saved(walks, left), Cell::share(saved(walks, left), walks)]
            },
            weight: &|[walks, _]| u128::from(walks),
            amount: &|[walks, _]| walks,
        };
        self.credited.breakdown.report(&mut findings, run, &layout);
        self.report_pages(&mut findings, run);
        let caveat = match self.cached {
            Some(_) => {
                "Walks within the caches come in sums of up to 1 ms, and are not in the list by time."
            }
            None => "The kernel's own reads of page tables look like walks.",
        };
        findings.note(format!(
            "Modelled: the saving, by passing these walks through an LRU TLB of {} huge pages. {caveat}",
            self.entries
        ));
        if let unplaced @ 1.. = self.credited.unplaced[0] {
            findings.note(format!(
                "{} walks are in no row, as no access to their pages reached the bus.",
                Cell::Count(unplaced)
            ));
        }
        if self.in_region.is_some() {
            findings.note("A walk counts while any thread of its process is in the region.");
        }
        if self.filters_objects {
            findings.note("Reads of higher levels belong to no object, so the filters drop them.");
        }
        Ok(findings)
    }
}

impl Credited {
    /// Gives the waiting walks to the last user of their pages.
    fn take(&mut self, pages: Pages, waiting: &mut Waiting) {
        let counts = std::mem::take(&mut waiting.counts);
        let times = std::mem::take(&mut waiting.times);
        if counts[0] == 0 || !waiting.is_selected {
            return;
        }
        let Some(labels) = waiting.labels else {
            return self.unplaced = [0, 1].map(|it| self.unplaced[it] + counts[it]);
        };
        self.breakdown.add(Labels { process: pages.process, ..labels }, counts);
        self.ranking.add((pages, labels.row), counts[0]);
        self.sequence.extend(times.into_iter().map(|time| (time, pages)));
        while self.sequence.len() > self.sequence_limit {
            self.sequence.pop();
        }
    }
}

impl Tlb {
    fn walk(&mut self, read: Cursor) {
        let table = self
            .tables
            .get_mut(read.frame())
            .copied()
            .filter(|it| !it.is_freed)
            .unwrap_or_default();
        let is_counted = table.is_selected
            && self.counted.contains(read.time())
            && self.in_region.as_ref().is_none_or(|all| all.contains(&table.process));
        if table.level != 1 {
            self.by_level[table.level as usize] += u64::from(is_counted && !self.filters_objects);
            return;
        }
        let offset = read.line_in_frame() as u64 * GROUP_SIZE;
        let pages = Pages { process: table.process, vaddr: table.vaddr.wrapping_add(offset) };
        let remains = self.misses_as_huge_page(pages);
        let waiting = self.waiting.entry(pages).or_insert_with(|| Waiting {
            counts: [0; 2],
            times: Vec::new(),
            labels: Some(read.labels()),
            is_selected: !self.filters_objects,
        });
        self.hints[pages.hint()] = true;
        if is_counted {
            waiting.counts[0] += 1;
            waiting.counts[1] += u64::from(remains);
            // Once the list is full, it holds only walks that came before this one.
            if self.credited.sequence.len() + waiting.times.len() < self.credited.sequence_limit {
                waiting.times.push(read.time());
            }
        }
    }

    /// They come after the accesses that they were for, so their pages' last user gets them.
    fn cached_walks(&mut self, time: u64, line: PhysAddr, count: u64) {
        let table = self.tables.get_mut(line.frame()).copied().unwrap_or_default();
        if table.level != 1 {
            return;
        }
        let offset = line.page_offset() / LINE_SIZE * GROUP_SIZE;
        let pages = Pages { process: table.process, vaddr: table.vaddr.wrapping_add(offset) };
        let (remains, count) = (self.misses_as_huge_page(pages), count.clamp(1, u32::MAX.into()));
        if !table.is_selected || !self.counted.contains(time) {
            return;
        }
        let new = || Waiting { is_selected: !self.filters_objects, ..Waiting::default() };
        let waiting = self.waiting.entry(pages).or_insert_with(new);
        waiting.counts = [waiting.counts[0] + count, waiting.counts[1] + u64::from(remains)];
        self.hints[pages.hint()] = true;
        self.cached.iter_mut().for_each(|(all, _)| *all += count * u64::from(waiting.is_selected));
        if waiting.labels.is_some() {
            self.credited.take(pages, waiting);
        }
    }

    fn misses_as_huge_page(&mut self, pages: Pages) -> bool {
        let page = (pages.process, pages.vaddr >> HUGE_SHIFT);
        let sets = self.huge_tlb.len();
        let set = &mut self.huge_tlb[page.1 as usize % sets];
        let found = set.iter().position(|&entry| entry == page);
        match found {
            Some(way) => set[..=way].rotate_right(1),
            None => {
                set.truncate((self.entries as usize).div_ceil(sets) - 1);
                set.insert(0, page);
            }
        }
        found.is_none()
    }

    /// Gives the walks that no access followed to whoever last used their pages.
    fn settle(&mut self, ended: impl Fn(Process) -> bool) {
        for (pages, mut waiting) in self.waiting.extract_if(|pages, _| ended(pages.process)) {
            self.credited.take(pages, &mut waiting);
        }
    }

    fn report_pages(&self, findings: &mut Findings, run: &Run) {
        let Credited { ranking, sequence, .. } = &self.credited;
        let rows = ranking
            .top(LISTED)
            .into_iter()
            .map(|((pages, row), walks)| row![run.label(row), Cell::Address(pages.vaddr), walks]);
        let heading = ("pages", "By group of eight pages", Extent::Top);
        findings.table(heading, &format!("{} vaddr walks", run.key()), rows);
        findings.notes.extend(ranking.caveat("pages"));
        let rows = (1..=5).filter(|&level| self.by_level[level] > 0).map(|level| {
            let reach = PAGE_SIZE << (LEVEL_BITS * (level as u32 - 1));
            row![Cell::Id(level as u64), Cell::Bytes(reach), self.by_level[level]]
        });
        findings.table(("levels", "By level", Extent::Whole), "level entry_covers reads", rows);
        let rows = sequence.clone().into_sorted_vec().into_iter().map(|(time, pages)| {
            let process = run.process_cells(pages.process);
            [row![Cell::nanos(time)], process, row![Cell::Address(pages.vaddr)]].concat()
        });
        findings.table(("sequence", "In order", Extent::Top), "time_ns process pid vaddr", rows);
    }
}
