//! The kind of capture that makes the largest page. The page's benchmark uses it too.

use std::path::Path;

use hmtt_annotate::Error;
use hmtt_annotate::synthetic::Synthetic;
use hmtt_protocol::{LINE_SIZE, Op};

const PROCESSES: u64 = 10;
const STACKS: usize = 2000;
const HEAP: u64 = 32 << 20;
const TURNS: u64 = 50;

/// Objects from many deep stacks with names that do not compress, accessed at random places in
/// bursts of `burst` lines.
pub fn save(capture: &Path, objects: u64, accesses: u64, burst: u64) -> Result<(), Error> {
    let writer = Synthetic::create(capture)?;
    let (mut machine, mut random) = (Synthetic::default(), fastrand::Rng::with_seed(1));
    let stack = |_| {
        let name = |_| String::from_iter((0..40).map(|_| random.alphanumeric()));
        let names: Vec<String> = (0..16).map(name).collect();
        machine.stack(&names.iter().map(String::as_str).collect::<Vec<_>>())
    };
    let stacks: Vec<_> = (0..STACKS).map(stack).collect();
    let size = HEAP * PROCESSES / objects / LINE_SIZE * LINE_SIZE;
    let (vaddr, paddr) = (0x7f00_0000_0000, |process| (4 << 30) + process * HEAP);
    let start = |process| {
        let task = machine.process(100 + process as u32, "worker");
        machine.map(task, vaddr, paddr(process), HEAP);
        for object in 0..objects / PROCESSES {
            let stack = stacks[random.usize(..STACKS).min(random.usize(..STACKS))];
            machine.alloc(task, vaddr + object * size, size, stack);
        }
        task
    };
    let tasks: Vec<_> = (0..PROCESSES).map(start).collect();
    // The accesses, and not the allocations before them, should fill the time axis.
    machine.pace = 10 + 4 * machine.cycle / accesses;
    for process in (0..PROCESSES).cycle().take((TURNS * PROCESSES) as usize) {
        machine.run(0, tasks[process as usize]);
        for _ in 0..accesses / TURNS / PROCESSES / burst {
            let op = if random.u8(..4) == 0 { Op::Write } else { Op::Read };
            let start =
                paddr(process) + random.u64(..objects / PROCESSES * size - burst * LINE_SIZE);
            (0..burst).for_each(|line| machine.access(start + line * LINE_SIZE, op));
        }
        machine.move_to(&writer)?;
    }
    machine.finish(&writer)
}
