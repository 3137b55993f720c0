//! Stores a made-up capture, and spells out the answers.

use std::path::Path;

use hmtt_annotate::synthetic::{Synthetic, Task};
use hmtt_annotate::{Access, Batch, Class, Error, Key, Needs, Options, Source, Trace};
use hmtt_protocol::SpaceId;
use hmtt_protocol::event::{Birth, KernelEvent};

pub const PAGE: u64 = 4096;
pub const LINE: u64 = 64;
pub const FRAME: u64 = 0x20_0000;
pub const OTHER: u64 = 0x80_0000;

/// The process `a` runs on CPU 0, and has `FRAME` at 0x1000.
pub fn one_process(cpus: u16) -> (Synthetic, Task) {
    let mut machine = Synthetic::new(cpus);
    let a = machine.process(10, "a");
    machine.map(a, 0x1000, FRAME, PAGE);
    (machine, a)
}

pub fn start(machine: &mut Synthetic, pid: u32, name: &str, cause: Birth, tracer: bool) -> Task {
    let task = Task { space: SpaceId(1000), pid, tid: pid };
    let (space, name) = (task.space, name.into());
    machine.kernel(task, KernelEvent::ProcessStart { space, parent: 10, name, cause, tracer });
    task
}

pub fn collect<T>(trace: &Trace, describe: impl Fn(&Batch, &Access) -> T) -> Vec<T> {
    let mut all = Vec::new();
    let visit = |batch: &Batch| {
        all.extend(batch.accesses().map(|access| describe(batch, &access)));
        Ok::<_, Error>(())
    };
    trace.visit(Needs::OBJECTS, visit).unwrap();
    all
}

/// As `sort 0x1040`, `a 0x1040 or b 0x2040` or `[page tables]`, with any source but the CPU.
pub fn owner(batch: &Batch, access: &Access) -> String {
    let catalogue = batch.catalogue;
    let place = |process, vaddr| format!("{} {vaddr}", catalogue.process(process).name);
    let owner = match (access.class, access.process.zip(access.vaddr())) {
        (Class::Attributed, Some((process, vaddr))) => place(process, vaddr),
        (Class::Attributed | Class::Ambiguous, _) => {
            let candidates = batch.candidates(access);
            let mut places: Vec<_> = candidates.map(|it| place(it.process, it.vaddr)).collect();
            places.sort();
            format!("{}{}", if places.len() == 1 { "perhaps " } else { "" }, places.join(" or "))
        }
        _ => catalogue.label(access.group(Key::Process)).name,
    };
    match access.source {
        Source::Cpu => owner,
        source => format!("{owner} ({})", source.name()),
    }
}

pub fn open(machine: &Synthetic) -> Trace {
    machine.trace(&Options::default()).unwrap()
}

pub fn owners(machine: &Synthetic) -> Vec<String> {
    collect(&open(machine), owner)
}

/// The row that each access falls into.
pub fn rows(machine: &Synthetic, key: Key) -> Vec<String> {
    collect(&open(machine), |batch, access| batch.catalogue.label(access.group(key)).name)
}

/// Stores blocks of `block` records, and leaves out the records that `is_lost` by their position.
pub fn save(machine: &Synthetic, folder: &Path, block: usize, is_lost: impl Fn(usize) -> bool) {
    let writer = Synthetic::create(folder).unwrap();
    let positions: Vec<usize> = (0..machine.records.len()).collect();
    for run in positions.chunk_by(|&a, &b| is_lost(a) == is_lost(b) && b % block != 0) {
        let mut bus = writer.bus();
        match is_lost(run[0]) {
            true => bus.lose(run.len() as u64).unwrap(),
            false => bus.write(&machine.records[run[0]..][..run.len()]).unwrap(),
        }
        bus.flush().unwrap();
    }
    for events in machine.events.chunks(block) {
        writer.events().write(events).unwrap();
        writer.events().flush().unwrap();
    }
    machine.finish(&writer).unwrap();
}
