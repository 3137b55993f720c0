//! Page walks that reached the bus: which pages they were for, and what huge pages would save.

use hmtt_capture::Manifest;
use rustc_hash::FxHashSet;

use super::prelude::*;

const ENTRY_SIZE: u64 = 8;
const ENTRIES_PER_LINE: u64 = LINE_SIZE / ENTRY_SIZE;
const LEVEL_BITS: u32 = 9;
const HUGE_SHIFT: u32 = PAGE_SHIFT + LEVEL_BITS;
const GROUP_SIZE: u64 = ENTRIES_PER_LINE * PAGE_SIZE;
const TLB_WAYS: usize = 12;

/// The pages whose walks reached the bus, and what huge pages would save
#[derive(clap::Args)]
pub struct Options {
    /// How many huge pages the TLB would hold
    #[arg(long, value_name = "N", default_value_t = 1536, value_parser = clap::value_parser!(u32).range(1..=1 << 20))]
    entries: u32,
    /// How many walks to list in order; --from moves the start
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = clap::value_parser!(u32).range(0..=10_000_000))]
    sequence: u32,
}

#[derive(Clone, Copy, Default)]
struct PageTable {
    /// 0 if the frame is no page table.
    level: u8,
    /// Whether its process passes the filter. The walks themselves belong to the kernel's memory.
    chosen: bool,
    process: Process,
    vaddr: u64,
}

/// The eight pages whose entries share a line.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Group {
    process: Process,
    vaddr: u64,
}

/// A walk does not say which object it was for, so it waits for the next access to its pages.
#[derive(Default)]
struct Waiting {
    /// Walks, and those that would remain with huge pages.
    counts: [u64; 2],
    owner: Owner,
}

struct Tlb {
    tables: FrameTable<PageTable>,
    by_level: [u64; 6],
    groups: FxHashMap<Group, Waiting>,
    /// Which groups may have walks waiting, to spare most accesses the look-up.
    hints: Box<[bool; 1 << 16]>,
    ranking: Ranking<(Group, Owner)>,
    breakdown: Breakdown<2>,
    sequence: Vec<(u64, Group)>,
    sequence_limit: usize,
    huge_tlb: Vec<Vec<(Process, u64)>>,
    entries: u32,
    pids: Vec<u32>,
    /// Under `--region`, the threads that each process has in it. A walk names no thread.
    in_region: Option<FxHashMap<Process, FxHashSet<u32>>>,
}

impl Options {
    pub(crate) fn start(&self, trace: &Trace) -> Result<Box<dyn Analysis>, Error> {
        if !has_event(trace, |event| matches!(event, KernelEvent::PageTable { .. }))? {
            return Err(lacks_walks(trace));
        }
        Ok(Box::new(Tlb {
            pids: trace.filter().pids.clone(),
            in_region: trace.filter().region.as_ref().map(|_| FxHashMap::default()),
            tables: FrameTable::default(),
            by_level: [0; 6],
            groups: FxHashMap::default(),
            hints: Box::new([false; 1 << 16]),
            ranking: Ranking::default(),
            breakdown: Breakdown::default(),
            sequence: Vec::new(),
            sequence_limit: self.sequence as usize,
            huge_tlb: vec![Vec::new(); (self.entries as usize).div_ceil(TLB_WAYS)],
            entries: self.entries,
        }))
    }
}

fn lacks_walks(trace: &Trace) -> Error {
    let remedy =
        "`hmtt run --tlb` models them, and a real card sees the walks that miss the caches";
    Error::lacks(trace, "no reads of page tables", remedy)
}

impl Group {
    fn hint(self) -> usize {
        ((self.vaddr / GROUP_SIZE) as u16 ^ (self.process.0 as u16).reverse_bits()).into()
    }
}

impl Analysis for Tlb {
    fn event(&mut self, happening: &Happening) {
        if let Some(in_region) = &mut self.in_region
            && let Body::Program(ProgramEvent::RegionBegin { .. } | ProgramEvent::RegionEnd) =
                happening.event.body
        {
            let (threads, tid) =
                (in_region.entry(happening.process).or_default(), happening.event.tid);
            if happening.in_region {
                threads.insert(tid)
            } else {
                threads.remove(&tid)
            };
        }
        let Body::Kernel(event) = &happening.event.body else { return };
        match *event {
            KernelEvent::PageTable { paddr, vaddr, level: level @ 1..=5, .. } => {
                let chosen = self.pids.is_empty() || self.pids.contains(&happening.event.pid);
                let table = PageTable { level, chosen, process: happening.process, vaddr: vaddr.0 };
                *self.tables.entry(paddr.frame()) = table;
            }
            KernelEvent::PageTableFree { paddr, .. } => self.tables.entry(paddr.frame()).level = 0,
            KernelEvent::ProcessEnd { .. } => self.settle(|process| process == happening.process),
            _ => {}
        }
    }

    fn bursts(&mut self, bursts: Bursts) {
        for burst in bursts {
            let mut reads = burst.accesses().filter(|access| access.op == Op::Read);
            let Common { process, page, owner, origin, .. } = burst.common;
            if origin == Origin::PageWalk {
                reads.for_each(|read| self.walk(&read));
                continue;
            }
            let group = Group { process, vaddr: page.unwrap_or_default().0 & !(GROUP_SIZE - 1) };
            if self.hints[group.hint()]
                && reads.next().is_some()
                && let Some(waiting) = self.groups.get_mut(&group)
            {
                self.hints[group.hint()] = false;
                waiting.owner = owner;
                waiting.credit(group, &mut self.breakdown, &mut self.ranking);
            }
        }
    }

    fn finish(mut self: Box<Self>, run: &Run) -> Result<Findings, Error> {
        self.settle(|_| true);
        let reads: u64 = self.by_level.iter().sum();
        if reads == 0 {
            return Err(lacks_walks(run.trace));
        }
        let [walks, remaining] = self.breakdown.total();
        let mut findings = Findings::default();
        let has_model = run.trace.manifest().notes.iter().any(|it| it == Manifest::MODELLED_TLB);
        if run.trace.trust().modelled && !has_model {
            findings.say(
                "This run had no --tlb, so these are the kernel's own reads of page tables, and \
                 say nothing about the TLB.",
            );
        }
        findings.figure("walks", walks);
        findings.figure("upper_level_reads", reads - walks);
        findings.figure("saved_by_huge_pages", walks - remaining);
        findings.say(format!(
            "{} walks for 4 KiB pages reached the bus, and {} reads of higher levels.",
            Cell::Count(walks),
            Cell::Count(reads - walks)
        ));
        if walks > 0 {
            let saved = Cell::share(walks - remaining, walks);
            findings.say(format!("Huge pages would save {saved} of those walks."));
        }
        let cells =
            |[walks, left]: [u64; 2]| row![walks, walks - left, Cell::share(walks - left, walks)];
        let columns = "walks saved_by_huge_pages saved_share";
        self.breakdown.report(&mut findings, run, columns, |counts| counts[0], cells);
        self.report_pages(&mut findings, run);
        findings.note(format!(
            "Modelled: the saving, by passing these walks through an LRU TLB of {} huge pages. \
             The kernel's own reads of page tables look like walks.",
            self.entries
        ));
        if self.in_region.is_some() {
            findings.note("A walk counts while any thread of its process is in the region.");
        }
        Ok(findings)
    }
}

impl Waiting {
    fn credit(
        &mut self,
        group: Group,
        sums: &mut Breakdown<2>,
        ranking: &mut Ranking<(Group, Owner)>,
    ) {
        let [walks, remaining] = std::mem::take(&mut self.counts);
        if walks > 0 {
            sums.add(self.owner, group.process, [walks, remaining]);
            ranking.add((group, self.owner), walks);
        }
    }
}

impl Tlb {
    fn walk(&mut self, read: &Access) {
        let table = self.tables.get_mut(read.paddr.frame()).copied().unwrap_or_default();
        let is_outside = |all: &FxHashMap<_, FxHashSet<_>>| {
            all.get(&table.process).is_none_or(FxHashSet::is_empty)
        };
        if table.level == 0 || !table.chosen || self.in_region.as_ref().is_some_and(is_outside) {
            return;
        }
        self.by_level[table.level as usize] += 1;
        if table.level > 1 {
            return;
        }
        let offset = read.paddr.page_offset() / LINE_SIZE * GROUP_SIZE;
        let group = Group { process: table.process, vaddr: table.vaddr.wrapping_add(offset) };
        if self.sequence.len() < self.sequence_limit {
            self.sequence.push((read.time, group));
        }
        let remains = self.misses_as_huge_page(group);
        let unclaimed = || Waiting { counts: [0; 2], owner: read.owner };
        let waiting = self.groups.entry(group).or_insert_with(unclaimed);
        waiting.counts[0] += 1;
        waiting.counts[1] += u64::from(remains);
        self.hints[group.hint()] = true;
    }

    fn misses_as_huge_page(&mut self, group: Group) -> bool {
        let page = (group.process, group.vaddr >> HUGE_SHIFT);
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
        for (group, mut waiting) in self.groups.extract_if(|group, _| ended(group.process)) {
            waiting.credit(group, &mut self.breakdown, &mut self.ranking);
        }
    }

    fn report_pages(&self, findings: &mut Findings, run: &Run) {
        let rows = self.ranking.top(LISTED).into_iter().map(|((group, owner), walks)| {
            row![run.label(owner), Cell::Address(group.vaddr), walks]
        });
        findings.table(
            ("pages", "By group of eight pages", Extent::Top),
            "object vaddr walks",
            rows,
        );
        findings.notes.extend(self.ranking.caveat("pages"));
        let rows = (1..=5).filter(|&level| self.by_level[level] > 0).map(|level| {
            let reach = PAGE_SIZE << (LEVEL_BITS * (level as u32 - 1));
            row![Cell::Id(level as u64), Cell::Bytes(reach), self.by_level[level]]
        });
        findings.table(("levels", "By level", Extent::Whole), "level entry_covers reads", rows);
        let rows = self.sequence.iter().map(|&(time, group)| {
            [
                row![Cell::nanos(time)],
                run.process_cells(group.process),
                row![Cell::Address(group.vaddr)],
            ]
            .concat()
        });
        findings.table(("sequence", "In order", Extent::Top), "time_ns process pid vaddr", rows);
    }
}
