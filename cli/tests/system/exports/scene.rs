//! Captures whose exports are known by construction.

use std::path::{Path, PathBuf};

use hmtt_annotate::synthetic::{Synthetic, Task};
use hmtt_protocol::event::{DmaAction, DmaDirection, KernelEvent, LockKind, ProgramEvent};
use hmtt_protocol::{Op, VirtAddr};

pub const AWKWARD_NAME: &str = "=SUM(1,2) \"x\"\ny";

fn save(machine: &Synthetic, folder: &Path) -> PathBuf {
    let capture = folder.join("capture");
    machine.save(&capture).unwrap();
    capture
}

/// Five accesses, and their cycles: two of an object in a region, a write-back of the first, one
/// of another process, and one of a frame that no process maps.
pub fn small(folder: &Path) -> (PathBuf, [u64; 5]) {
    let mut machine = Synthetic::new(1);
    let mut cycles = Vec::new();
    let mut access = |machine: &mut Synthetic, paddr, op| {
        cycles.push(machine.cycle);
        machine.access(paddr, op);
    };
    let first = machine.process(100, "sort");
    machine.mapping(first, 0x7f00_0000_0000, 0x2000, "[heap]");
    machine.map(first, 0x7f00_0000_0000, 0x10_0000, 0x2000);
    let stack = machine.stack(&["grow", "main"]);
    machine.alloc(first, 0x7f00_0000_0000, 0x1000, stack);
    machine.begin_region(first, "merge");
    access(&mut machine, 0x10_0040, Op::Read);
    access(&mut machine, 0x10_0080, Op::Read);
    machine.end_region(first);
    access(&mut machine, 0x10_0040, Op::Write);
    let second = machine.process(200, AWKWARD_NAME);
    machine.map(second, 0x5000, 0x1_2000_0000, 0x1000);
    access(&mut machine, 0x1_2000_0fc0, Op::Read);
    access(&mut machine, 0x30_0000, Op::Read);
    machine.clock();
    (save(&machine, folder), cycles.try_into().unwrap())
}

/// Three processes take turns over private and shared frames, while frames and objects change hands.
pub fn busy(folder: &Path, turns: u64) -> PathBuf {
    const PAGES: u64 = 16;
    const SHARED: u64 = 0x90_0000;
    let mut random = fastrand::Rng::with_seed(6);
    let mut machine = Synthetic::new(2);
    let stacks = ["parse", "index", "load"].map(|function| machine.stack(&[function, "main"]));
    let tasks = [(100, "sort"), (200, "sort"), (300, AWKWARD_NAME)]
        .map(|(pid, name)| machine.process(pid, name));
    let vaddr = |page: u64| 0x1000_0000 + page * 0x1000;
    let paddr = |page: u64| 0x10_0000 + page * 0x1000;
    let mut owners: Vec<Task> = (0..PAGES).map(|page| tasks[page as usize % 3]).collect();
    for (page, task) in (0..).zip(&owners) {
        machine.map(*task, vaddr(page), paddr(page), 0x1000);
    }
    tasks.iter().for_each(|task| machine.map(*task, 0x4000, SHARED, 0x1000));
    for _ in 0..turns {
        let (page, first) = (random.u64(..PAGES), random.usize(..3));
        let (earlier, task) = (owners[page as usize], tasks[first]);
        machine.idle(1);
        machine.run(0, task);
        machine.run(1, tasks[(first + 1) % 3]);
        machine.unmap(earlier, vaddr(page), paddr(page), 0x1000);
        machine.map(task, vaddr(page), paddr(page), 0x1000);
        owners[page as usize] = task;
        machine.alloc(task, vaddr(page), 0x800, stacks[random.usize(..3)]);
        for _ in 0..1000 {
            let frame = [paddr(page), paddr(random.u64(..PAGES + 1)), SHARED][random.usize(..3)];
            let op = if random.u8(..4) == 0 { Op::Write } else { Op::Read };
            machine.access(frame + 64 * random.u64(..64), op);
        }
        machine.free(task, vaddr(page));
    }
    machine.clock();
    save(&machine, folder)
}

/// One of each thing that a timeline shows, and 300 reads and 100 writes by the sender.
pub fn eventful(folder: &Path) -> PathBuf {
    let mut machine = Synthetic::new(1);
    let receiver = machine.process(200, "server");
    let sender = machine.process(100, "client");
    machine.map(sender, 0x1000, 0x10_0000, 0x1000);
    machine.begin_region(sender, "request");
    (0..300).for_each(|_| machine.read(0x10_0000));
    machine.wait(50_000);
    (0..100).for_each(|_| machine.write(0x10_0000));
    let channel = machine.name("socket");
    machine.program(sender, ProgramEvent::Send { channel, message: 7, bytes: 64 });
    machine.end_region(sender);
    machine.run(0, receiver);
    machine.program(receiver, ProgramEvent::Receive { channel, message: 7, bytes: 64 });
    let (vaddr, kind, stack) = (VirtAddr(0x2000), LockKind::Mutex, machine.stack(&["serve"]));
    for wait_ns in [0, 1500] {
        machine.program(receiver, ProgramEvent::Lock { vaddr, kind, wait_ns, holder: None, stack });
        machine.program(receiver, ProgramEvent::Unlock { vaddr });
    }
    machine.kernel(Task::NONE, KernelEvent::Device { device: 1, name: "nvme0".into() });
    // The two buffers overlap in time without nesting.
    for (action, paddr) in [DmaAction::Map, DmaAction::Unmap]
        .into_iter()
        .flat_map(|action| [(action, 0x50_0000), (action, 0x60_0000)])
    {
        machine.dma(action, DmaDirection::FromDevice, paddr, 4096);
    }
    machine.clock();
    save(&machine, folder)
}
