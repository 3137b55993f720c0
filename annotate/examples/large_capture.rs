//! `large_capture DIRECTORY ACCESSES pages|activity` makes up a capture for benchmarks.
//!
//! Three processes take turns on one CPU. They hold 262,144 pages, which they read and write in
//! runs of 1 to 32 lines, and a frame changes owner about every thousand accesses.
//! `activity` adds a page walk to each run, and a lock and a page of DMA to each turn of 60 runs.

use std::collections::HashMap;
use std::error::Error;
use std::path::Path;

use hmtt_annotate::synthetic::{Synthetic, Task};
use hmtt_protocol::event::{
    DmaAction, DmaDirection, KernelEvent, LockKind, Origin, ProgramEvent, StackId,
};
use hmtt_protocol::{LINE_SIZE, Op, PAGE_SIZE, PhysAddr, VirtAddr};

const PAGES: u64 = 1 << 18;
const FRAMES_APART: u64 = 12;
const RUNS_PER_TURN: u32 = 60;
/// Longer than the kernel is taken to prepare a frame.
const FAULT_CYCLES: u64 = 200_000;
const ENTRY_SIZE: u64 = 8;
const TABLE_REACH: u64 = PAGE_SIZE / ENTRY_SIZE * PAGE_SIZE;
/// Below the frames that the processes hold.
const FIRST_TABLE: u64 = 1 << 30;
const LOCKS: u64 = 1000;

#[derive(Clone, Copy)]
struct Page {
    vaddr: u64,
    paddr: u64,
    /// Where its page-table entry lies, in a capture with walks.
    entry: Option<u64>,
}

struct Machine {
    bus: Synthetic,
    random: fastrand::Rng,
    next_vaddr: u64,
    /// By process and first address. `None` for a capture without walks.
    tables: Option<HashMap<(u32, u64), u64>>,
}

impl Machine {
    fn entry(&mut self, task: Task, vaddr: u64) -> Option<u64> {
        let tables = self.tables.as_mut()?;
        let (offset, unused) = (vaddr % TABLE_REACH, FIRST_TABLE + tables.len() as u64 * PAGE_SIZE);
        let table = tables.entry((task.pid, vaddr - offset)).or_insert_with(|| {
            let (paddr, vaddr) = (PhysAddr(unused), VirtAddr(vaddr - offset));
            self.bus
                .kernel(task, KernelEvent::PageTable { space: task.space, paddr, vaddr, level: 1 });
            unused
        });
        Some(*table + offset / PAGE_SIZE * ENTRY_SIZE)
    }

    fn map(&mut self, task: Task, paddr: u64) -> Page {
        self.next_vaddr += PAGE_SIZE;
        let page = Page { vaddr: self.next_vaddr, paddr, entry: self.entry(task, self.next_vaddr) };
        self.bus.wait(FAULT_CYCLES);
        self.bus.map_from(task, page.vaddr, paddr, PAGE_SIZE, Origin::Fresh);
        page
    }

    fn walk(&mut self, page: Page, length: u64) {
        if let Some(entry) = page.entry {
            self.bus.read(entry);
        }
        let first = self.random.u64(..=64 - length);
        for line in first..first + length {
            let op = if self.random.u8(..4) == 0 { Op::Write } else { Op::Read };
            self.bus.access(page.paddr + line * LINE_SIZE, op);
        }
    }

    fn fill_from_disk(&mut self, page: Page) {
        self.bus.dma(DmaAction::Map, DmaDirection::FromDevice, page.paddr, PAGE_SIZE);
        for offset in (0..PAGE_SIZE).step_by(LINE_SIZE as usize) {
            self.bus.write(page.paddr + offset);
        }
        self.bus.dma(DmaAction::Unmap, DmaDirection::FromDevice, page.paddr, PAGE_SIZE);
    }

    fn lock_and_unlock(&mut self, task: Task, stack: StackId) {
        let (vaddr, kind) = (VirtAddr(self.random.u64(1..=LOCKS) * LINE_SIZE), LockKind::Mutex);
        self.bus.program(task, ProgramEvent::Lock { vaddr, kind, wait_ns: 0, holder: None, stack });
        self.bus.program(task, ProgramEvent::Unlock { vaddr });
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let [_, directory, accesses, kind] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: large_capture DIRECTORY ACCESSES pages|activity".into());
    };
    let (writer, mut left) = (Synthetic::create(Path::new(directory))?, accesses.parse::<u64>()?);
    let (mut bus, random) = (Synthetic::new(1), fastrand::Rng::with_seed(1));
    let tasks = [4100, 4101, 4102].map(|pid| bus.process(pid, "worker"));
    let lock_site = (kind == "activity").then(|| bus.stack(&["work", "main"]));
    let tables = (kind == "activity").then(HashMap::new);
    let mut machine = Machine { bus, random, next_vaddr: 0x7f00_0000_0000, tables };

    let mut pages = [const { Vec::new() }; 3];
    for number in 0..PAGES {
        let frame = (4 << 18) + number * FRAMES_APART + machine.random.u64(..FRAMES_APART);
        let owner = number as usize % 3;
        pages[owner].push(machine.map(tasks[owner], frame * PAGE_SIZE));
        machine.bus.move_to(&writer)?;
    }
    for turn in (0..3).cycle() {
        let (before, task) = ((turn + 2) % 3, tasks[turn]);
        let taken = pages[before].swap_remove(machine.random.usize(..pages[before].len()));
        machine.bus.unmap(tasks[before], taken.vaddr, taken.paddr, PAGE_SIZE);
        machine.bus.run(0, task);
        let page = machine.map(task, taken.paddr);
        pages[turn].push(page);
        if let Some(site) = lock_site {
            machine.fill_from_disk(page);
            machine.lock_and_unlock(task, site);
            left = left.saturating_sub(PAGE_SIZE / LINE_SIZE);
        }
        for _ in 0..RUNS_PER_TURN {
            let length = machine.random.u64(1..=32).min(left);
            let page = pages[turn][machine.random.usize(..pages[turn].len())];
            machine.walk(page, length);
            left = left.saturating_sub(length + u64::from(page.entry.is_some()));
        }
        machine.bus.move_to(&writer)?;
        if left == 0 {
            break;
        }
    }
    Ok(machine.bus.finish(&writer)?)
}
