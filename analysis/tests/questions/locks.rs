use hmtt_protocol::VirtAddr;
use hmtt_protocol::event::{KernelEvent, LockKind, ProgramEvent, StackId};

use super::*;

const A: u64 = 0x1000;
const B: u64 = 0x2000;
const C: u64 = 0x3000;

struct Program {
    machine: Synthetic,
    task: Task,
    stack: StackId,
    kind: LockKind,
}

impl Program {
    fn new() -> Self {
        let mut machine = Synthetic::default();
        let (task, stack) = (machine.process(10, "program"), machine.stack(&["work"]));
        for (vaddr, name) in [(A, "a"), (B, "b"), (C, "c")] {
            machine.name_range(task, vaddr, 40, name);
        }
        Self { machine, task, stack, kind: LockKind::Mutex }
    }

    fn lock(&mut self, tid: u32, vaddr: u64, wait_ns: u64, holder: Option<u32>) {
        let (vaddr, kind, stack) = (VirtAddr(vaddr), self.kind, self.stack);
        self.machine.program(
            self.task.thread(tid),
            ProgramEvent::Lock { vaddr, kind, wait_ns, holder, stack },
        );
    }

    fn unlock(&mut self, tid: u32, vaddr: u64) {
        self.machine
            .program(self.task.thread(tid), ProgramEvent::Unlock { vaddr: VirtAddr(vaddr) });
    }

    fn nest(&mut self, tid: u32, locks: &[u64]) -> &mut Self {
        locks.iter().for_each(|&lock| self.lock(tid, lock, 0, None));
        locks.iter().rev().for_each(|&lock| self.unlock(tid, lock));
        self
    }

    fn risks(&self) -> Vec<Value> {
        let inversions = &ask(&self.machine, "locks")["inversions"];
        inversions.as_array().unwrap().iter().map(|edge| edge["risk"].clone()).collect()
    }
}

#[test]
fn waits_and_holds_add_up_by_lock_site_and_pair() {
    let mut program = Program::new();
    for wait in [700, 300] {
        program.lock(11, A, 0, None);
        program.machine.wait(50_000);
        program.unlock(11, A);
        program.lock(12, A, wait, Some(11));
        program.unlock(12, A);
    }
    program.nest(12, &[B]);
    let result = ask(&program.machine, "locks");
    let lock = &result["locks"][0];
    assert_eq!(lock["lock"], "a");
    assert_eq!(
        ["acquisitions", "contended", "wait_ns", "longest_wait_ns"].map(|key| &lock[key]),
        [4, 2, 1000, 700]
    );
    assert_eq!(lock["hold_ns"], 2 * 50_000 + 8 * Synthetic::QUIET);
    assert_eq!(row(&result["sites"], "site", "work")["acquisitions"], 5);
    let blocking = &result["blocking"][0];
    assert!(
        blocking["holder"].to_string().contains("11")
            && blocking["waiter"].to_string().contains("12")
    );
    let order = result["sequence"].as_array().unwrap().iter().map(|step| step["lock"].clone());
    assert_eq!(order.collect::<Vec<_>>(), ["a", "a", "a", "a", "b"]);
}

#[test]
fn opposite_orders_could_deadlock_and_one_order_cannot() {
    assert_eq!(Program::new().nest(11, &[A, B]).nest(12, &[B, A]).risks(), ["deadlock"; 2]);
    assert_eq!(
        Program::new().nest(11, &[A, B]).nest(12, &[B, C]).nest(13, &[C, A]).risks(),
        ["deadlock"; 3]
    );
    assert!(
        Program::new()
            .nest(11, &[A, B, C])
            .nest(12, &[A, C])
            .nest(12, &[A, B, A])
            .risks()
            .is_empty()
    );
}

#[test]
fn harmless_inversions_say_why() {
    assert_eq!(
        Program::new().nest(11, &[C, A, B]).nest(12, &[C, B, A]).risks(),
        ["guarded by c"; 2]
    );
    assert_eq!(Program::new().nest(11, &[A, B]).nest(11, &[B, A]).risks(), ["one thread only"; 2]);
    let mut readers = Program { kind: LockKind::Read, ..Program::new() };
    assert_eq!(readers.nest(11, &[A, B]).nest(12, &[B, A]).risks(), ["readers only"; 2]);
}

#[test]
fn a_new_lock_at_a_freed_address_has_no_history() {
    let (mut program, node) = (Program::new(), 0x9000);
    program.machine.alloc(program.task, node, 64, program.stack);
    program.nest(11, &[A, node + 8]);
    program.machine.free(program.task, node);
    program.machine.alloc(program.task, node, 64, program.stack);
    assert!(program.nest(12, &[node + 8, A]).risks().is_empty());
}

#[test]
fn a_lost_release_invents_no_order() {
    let mut program = Program::new();
    program.lock(11, A, 0, None);
    program.machine.program(program.task, ProgramEvent::Loss { count: 1, lost: None });
    assert!(program.nest(11, &[B]).nest(12, &[B, A]).risks().is_empty());
}

#[test]
fn sleeping_is_not_contention() {
    let mut program = Program { kind: LockKind::Condition, ..Program::new() };
    program.lock(11, A, 900, None);
    let futex = KernelEvent::FutexWait { vaddr: VirtAddr(B), wait_ns: 400, waker: None };
    program.machine.kernel(program.task, futex);
    let result = ask(&program.machine, "locks");
    assert_eq!(result["contended"], 0);
    assert_eq!(row(&result["sleeps"], "kind", "condition")["wait_ns"], 900);
    assert_eq!(row(&result["sleeps"], "kind", "futex")["on"], "b");
}

#[test]
fn the_region_filter_selects_acquisitions() {
    let mut program = Program::new();
    program.nest(10, &[A]);
    program.machine.begin_region(program.task, "solve");
    program.nest(10, &[B]).nest(11, &[C]);
    program.machine.end_region(program.task);
    program.nest(10, &[A]);
    let filter = Filter { region: Some("solve".into()), ..Filter::default() };
    let result = try_ask(&program.machine, filter, "locks").unwrap();
    assert_eq!(result["acquisitions"], 1);
    assert_eq!(result["locks"][0]["lock"], "b");
}

#[test]
fn a_region_is_told_that_it_inverts_an_order_from_outside_it() {
    let mut program = Program::new();
    program.nest(11, &[A, B]);
    program.machine.begin_region(program.task, "solve");
    program.nest(10, &[B, A]);
    program.machine.end_region(program.task);
    let result = try_ask(&program.machine, during("solve"), "locks").unwrap();
    assert_eq!([&result["acquisitions"], &result["possible_deadlocks"]], [2, 1]);
    assert_eq!(result["order"].as_array().unwrap().len(), 1);
}
