//! Random histories, and a plain implementation of the rules that keeps a list for every line.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use hmtt_annotate::synthetic::{Synthetic, Task};
use hmtt_annotate::{Access, Batch, Key, Needs, Options, Trace};
use hmtt_capture::classic;
use hmtt_protocol::event::{Origin, StackId};
use hmtt_protocol::{BusRecord, Cycles, Op, PhysAddr, VirtAddr};

use crate::support::{LINE, PAGE, collect, owner, save};

const FRAMES: u64 = 12;
const NAMES: [&str; 3] = ["a", "b", "c"];
const OBJECT: u64 = 16 * LINE;

/// A process, and an address in it.
type Place = (usize, u64);

#[derive(Clone, Copy)]
struct Holder {
    process: usize,
    may_write: bool,
}

/// Who may have left a line dirty.
#[derive(Default)]
struct Dirt {
    places: BTreeSet<Place>,
    objects: BTreeSet<usize>,
}

pub struct History {
    pub machine: Synthetic,
    /// For each access: its owner, and its object by the order of allocation.
    pub expected: Vec<(String, Option<usize>)>,
    tasks: [Task; 3],
    stack: StackId,
    cpus: [Option<usize>; 2],
    holders: BTreeMap<u64, Vec<Holder>>,
    objects: BTreeMap<Place, usize>,
    allocations: usize,
    dirt: BTreeMap<u64, Dirt>,
}

/// The frames are spread over 52 bits. Each has its own address in each process.
pub fn paddr(frame: u64) -> u64 {
    PAGE << (40 - 3 * frame) | PAGE
}

fn vaddr(process: usize, frame: u64) -> u64 {
    (0x100 * (process as u64 + 1) + frame) * PAGE
}

impl History {
    pub fn random(seed: u64, steps: usize) -> Self {
        let (mut random, mut machine) = (Rng::with_seed(seed), Synthetic::new(2));
        let tasks = [0, 1, 2].map(|process| machine.process(10 + process as u32, NAMES[process]));
        let (stack, cpus) = (machine.stack(&["main"]), [Some(2), None]);
        let (expected, holders, objects, allocations, dirt) = Default::default();
        let mut this =
            Self { machine, expected, tasks, stack, cpus, holders, objects, allocations, dirt };
        for _ in 0..steps {
            let (process, frame) = (random.usize(..3), random.u64(1..=FRAMES));
            match random.u8(..10) {
                0 => this.switch(random.usize(..2), process),
                1 | 2 => this.map_or_unmap(process, frame, random.bool()),
                3 | 4 => this.allocate_or_free(process, frame, random.u64(..4) * OBJECT),
                _ => (0..random.u8(1..30)).for_each(|_| {
                    let op = if random.bool() { Op::Read } else { Op::Write };
                    this.access(frame, random.u64(..16) * 4 * LINE, op);
                }),
            }
        }
        this
    }

    fn switch(&mut self, cpu: usize, process: usize) {
        self.cpus[cpu] = Some(process).filter(|_| !self.cpus.contains(&Some(process)));
        match self.cpus[cpu] {
            Some(process) => self.machine.run(cpu as u16, self.tasks[process]),
            None => self.machine.idle(cpu as u16),
        }
    }

    fn object_at(&self, (process, vaddr): Place) -> Option<usize> {
        self.objects.get(&(process, vaddr - vaddr % OBJECT)).copied()
    }

    fn map_or_unmap(&mut self, process: usize, frame: u64, zeroes: bool) {
        let (task, vaddr, paddr) = (self.tasks[process], vaddr(process, frame), paddr(frame));
        let holders = self.holders.entry(frame).or_default();
        let Some(position) = holders.iter().position(|holder| holder.process == process) else {
            let is_first = holders.is_empty();
            holders.push(Holder { process, may_write: is_first });
            if !(is_first && zeroes) {
                return self.machine.map(task, vaddr, paddr, PAGE);
            }
            self.machine.wait(200_000);
            self.machine.read(paddr);
            self.expected.push((format!("{} {vaddr:#x} (preparation)", NAMES[process]), None));
            self.dirt.retain(|line, _| !(paddr..paddr + PAGE).contains(line));
            return self.machine.map_from(task, vaddr, paddr, PAGE, Origin::Fresh);
        };
        let gone = holders.remove(position);
        if let [last] = &mut holders[..] {
            last.may_write = true;
        }
        for offset in (0..PAGE).step_by(LINE as usize).filter(|_| gone.may_write) {
            let object = self.object_at((process, vaddr + offset));
            let dirt = self.dirt.entry(paddr + offset).or_default();
            dirt.places.insert((process, vaddr + offset));
            dirt.objects.extend(object);
        }
        self.machine.unmap(task, vaddr, paddr, PAGE);
    }

    fn allocate_or_free(&mut self, process: usize, frame: u64, offset: u64) {
        let (task, start) = (self.tasks[process], vaddr(process, frame) + offset);
        let Some(object) = self.objects.remove(&(process, start)) else {
            self.objects.insert((process, start), self.allocations);
            self.allocations += 1;
            return self.machine.alloc(task, start, OBJECT, self.stack);
        };
        let mut holders = self.holders.get(&frame).into_iter().flatten();
        if holders.any(|holder| holder.process == process && holder.may_write) {
            for offset in (offset..offset + OBJECT).step_by(LINE as usize) {
                self.dirt.entry(paddr(frame) + offset).or_default().objects.insert(object);
            }
        }
        self.machine.free(task, start);
    }

    fn access(&mut self, frame: u64, offset: u64, op: Op) {
        self.machine.access(paddr(frame) + offset, op);
        let holders = self.holders.get(&frame).cloned().unwrap_or_default();
        let those = |is_wanted: &dyn Fn(&Holder) -> bool| -> BTreeSet<Place> {
            let place = |it: &Holder| (it.process, vaddr(it.process, frame) + offset);
            holders.iter().filter(|holder| is_wanted(holder)).map(place).collect()
        };
        let dirt = self.dirt.remove(&(paddr(frame) + offset)).filter(|_| op == Op::Write);
        let Dirt { mut places, mut objects } = dirt.unwrap_or_default();
        let mut present = match op {
            Op::Read => those(&|holder| self.cpus.contains(&Some(holder.process))),
            Op::Write => those(&|holder| holder.may_write),
        };
        if present.is_empty() && places.is_empty() {
            present = those(&|_| true);
        }
        objects.extend(present.iter().filter_map(|&place| self.object_at(place)));
        places.extend(present);
        let names: Vec<_> =
            places.iter().map(|&(id, at)| format!("{} {at:#x}", NAMES[id])).collect();
        let owner = if names.is_empty() { "[kernel other]".into() } else { names.join(" or ") };
        let object = objects.first().copied().filter(|_| objects.len() == 1 && places.len() == 1);
        self.expected.push((owner, object));
    }
}

pub fn answer(batch: &Batch, access: &Access) -> (String, Option<usize>) {
    (owner(batch, access), access.object.map(|object| object.index()))
}

#[track_caller]
pub fn assert_same<T: PartialEq + std::fmt::Debug>(found: &[T], expected: &[T], case: &str) {
    for (index, (found, expected)) in found.iter().zip(expected).enumerate() {
        assert_eq!(found, expected, "{case}, access {index}");
    }
    assert_eq!(found.len(), expected.len(), "{case}");
}

#[test]
fn any_number_of_threads_gives_the_answers_of_the_plain_rules() {
    for seed in 0..24 {
        let (history, folder) = (History::random(seed, 600), tempfile::tempdir().unwrap());
        save(&history.machine, folder.path(), 200, |_| false);
        for threads in [1, 2, 5] {
            let options = Options { threads, checkpoint_spacing: Some(700), ..Options::default() };
            let trace = Trace::open(folder.path(), &options).unwrap();
            let step = |all: &mut Vec<_>, batch: &Batch| {
                all.extend(batch.accesses().map(|access| answer(batch, &access)));
            };
            let (parts, _) = trace.fold(Needs::OBJECTS, Vec::new, step).unwrap();
            let case = format!("seed {seed}, {threads} threads");
            assert_same(&parts.concat(), &history.expected, &case);
        }
    }
}

#[test]
fn a_report_counts_what_the_accesses_say_one_by_one() {
    let (history, folder) = (History::random(1, 4000), tempfile::tempdir().unwrap());
    save(&history.machine, folder.path(), 2000, |_| false);
    let options = Options { threads: 3, checkpoint_spacing: Some(5000), ..Options::default() };
    let trace = Trace::open(folder.path(), &options).unwrap();
    for key in Key::ALL.into_iter().filter(|key| !key.needs_code()) {
        let mut expected = BTreeMap::<_, [u64; 2]>::new();
        for (group, op) in collect(&trace, |_, access| (access.group(key), access.op())) {
            expected.entry(group).or_default()[usize::from(op == Op::Write)] += 1;
        }
        let report = trace.report(key).unwrap();
        let rows = report.rows.iter().map(|row| (row.group, [row.reads, row.writes]));
        assert_eq!(rows.collect::<BTreeMap<_, _>>(), expected, "by {key}");
        assert!(report.rows.is_sorted_by(|a, b| a.reads + a.writes >= b.reads + b.writes));
        assert_eq!(report.trust.accesses, history.expected.len() as u64);
    }
}

#[test]
fn a_classic_trace_gives_the_totals_of_a_plain_table_of_owners() {
    let (mut random, folder) = (Rng::with_seed(1), tempfile::tempdir().unwrap());
    let path = folder.path().join("x.trace");
    let mut writer = classic::Writer::create(&path, classic::Layout::default()).unwrap();
    let (mut owners, mut expected) = (BTreeMap::new(), BTreeMap::<_, [u64; 2]>::new());
    let mut cycle = 0;
    for step in 0..20_000 {
        let frame = PhysAddr((4 << 30) + random.u64(..3000) * PAGE);
        if random.u8(..3) == 0 {
            if let Some((pid, vaddr)) = owners.remove(&frame) {
                writer.unmap(pid, vaddr, frame, PAGE).unwrap();
            }
            let (pid, vaddr) = (random.u32(10..14), VirtAddr(step * PAGE));
            if pid < 13 {
                owners.insert(frame, (pid, vaddr));
                writer.map(pid, vaddr, frame, PAGE).unwrap();
            }
        }
        let owner = owners.get(&frame).map(|&(pid, vaddr)| (Some(pid), vaddr.to_string()));
        let counts = expected.entry(owner.unwrap_or((None, "[unknown]".into()))).or_default();
        for line in 0..random.u64(1..=32) {
            let op = if random.bool() { Op::Read } else { Op::Write };
            cycle += random.u64(..300);
            writer
                .access(BusRecord::new(Cycles(cycle), PhysAddr(frame.0 + line * LINE), op))
                .unwrap();
            counts[usize::from(op == Op::Write)] += 1;
        }
    }
    writer.finish().unwrap();
    for threads in [1, 2, 5] {
        let trace = Trace::open(&path, &Options { threads, ..Options::default() }).unwrap();
        let rows = trace.report(Key::Page).unwrap().rows.into_iter();
        let found: BTreeMap<_, _> =
            rows.map(|row| ((row.pid, row.name), [row.reads, row.writes])).collect();
        assert!(found == expected, "{threads} threads");
    }
}
