//! The kernel's own memory, and what the candidates of an ambiguous access share.

use hmtt_annotate::Key;
use hmtt_annotate::synthetic::{Synthetic, Task};
use hmtt_protocol::event::{Body, KernelEvent, KernelVariables, Origin, Purpose};
use hmtt_protocol::{PhysAddr, VirtAddr};

use crate::support::{FRAME, LINE, OTHER, PAGE, one_process, open, owners, rows};

fn seeing_the_kernel() -> (Synthetic, Task) {
    let (mut machine, a) = one_process(1);
    let Body::Kernel(KernelEvent::Session(session)) = &mut machine.events[0].body else { panic!() };
    session.has_kernel_frames = true;
    (machine, a)
}

fn tell(machine: &mut Synthetic, paddr: u64, name: Option<&str>) {
    let number = machine.events.len() as u32;
    if let Some(text) = name {
        machine.kernel(Task::NONE, KernelEvent::KernelName { name: number, text: text.into() });
    }
    let (paddr, purpose, name) = (PhysAddr(paddr), Purpose::Other, name.map(|_| number));
    machine.kernel(Task::NONE, KernelEvent::KernelMemory { paddr, size: PAGE, purpose, name });
}

#[test]
fn a_name_lasts_from_the_clearing_to_the_last_write_back() {
    let (mut machine, _) = seeing_the_kernel();
    machine.read(OTHER);
    machine.wait(1_000_000);
    machine.read(OTHER);
    tell(&mut machine, OTHER, Some("[slab] dentry"));
    machine.read(OTHER);
    tell(&mut machine, OTHER, None);
    machine.write(OTHER);
    machine.write(OTHER);
    let (named, other) = ("[slab] dentry", "[kernel other]");
    assert_eq!(rows(&machine, Key::Object), [other, named, named, named, other]);
    assert_eq!(rows(&machine, Key::Process), [other; 5]);
}

#[test]
fn a_frame_that_the_kernel_has_is_neither_its_last_owners_nor_its_next() {
    let (mut machine, a) = seeing_the_kernel();
    machine.unmap(a, 0x1000, FRAME, PAGE);
    tell(&mut machine, FRAME, Some("[pipe buffers]"));
    machine.write(FRAME);
    machine.read(FRAME);
    tell(&mut machine, FRAME, None);
    machine.read(FRAME);
    machine.write(FRAME + LINE);
    machine.map_from(a, 0x2000, FRAME, PAGE, Origin::Fresh);
    let expected =
        ["[kernel other]", "[kernel other]", "a 0x2000 (preparation)", "perhaps a 0x2040"];
    assert_eq!(owners(&machine), expected);
}

#[test]
fn a_page_that_is_being_moved_keeps_a_line_that_was_written_back() {
    let (mut machine, a) = seeing_the_kernel();
    machine.mapping(a, 0x1000, PAGE, "[anon]");
    machine.unmap(a.thread(0), 0x1000, FRAME, PAGE);
    machine.write(FRAME);
    machine.read(FRAME);
    machine.wait(50_000_000);
    machine.read(FRAME);
    assert_eq!(owners(&machine), ["a 0x1000", "a 0x1000", "[kernel other]"]);
}

#[test]
fn neither_a_preparation_nor_a_name_reaches_back_into_a_collapse() {
    let (mut machine, a) = seeing_the_kernel();
    machine.mapping(a, 0, 1024 * PAGE, "[anon]");
    machine.map(a, 0x2000, OTHER, PAGE);
    machine.unmap(a.thread(0), 0x1000, FRAME, PAGE);
    machine.unmap(a.thread(0), 0x2000, OTHER, PAGE);
    machine.read(FRAME);
    machine.read(OTHER);
    let (vaddr, paddr, size) = (VirtAddr(0), PhysAddr(1 << 30), 512 * PAGE);
    let (space, origin) = (a.space, Origin::Fresh);
    machine.kernel(a.thread(0), KernelEvent::Map { space, vaddr, paddr, size, huge: true, origin });
    machine.read(FRAME);
    machine.map_from(a, 0x20_0000, FRAME, PAGE, Origin::Fresh);
    tell(&mut machine, OTHER, Some("[slab] dentry"));
    assert_eq!(owners(&machine), ["a 0x1000", "a 0x2000", "a 0x200000 (preparation)"]);
}

#[test]
fn a_preparation_reaches_back_to_a_huge_pages_allocation_and_over_a_pause_but_not_past_a_free() {
    let (mut machine, a) = seeing_the_kernel();
    machine.read(OTHER);
    machine.kernel(Task::NONE, KernelEvent::HugePageTaken { paddr: PhysAddr(OTHER) });
    machine.wait(50_000_000);
    machine.map_from(a, 0x20_0000, OTHER, 512 * PAGE, Origin::Fresh);

    machine.read(FRAME + PAGE);
    machine.idle(0);
    machine.wait(2_000_000);
    machine.run(0, a);
    machine.map_from(a, 0x2000, FRAME + PAGE, PAGE, Origin::Fresh);

    machine.read(FRAME + 2 * PAGE);
    tell(&mut machine, FRAME + 2 * PAGE, None);
    machine.map_from(a, 0x3000, FRAME + 2 * PAGE, PAGE, Origin::Fresh);
    assert_eq!(
        owners(&machine),
        ["a 0x200000 (preparation)", "a 0x2000 (preparation)", "[kernel other]"]
    );
}

#[test]
fn a_frame_that_a_failed_collapse_gives_back_is_not_prepared() {
    let (mut machine, a) = seeing_the_kernel();
    machine.unmap(a.thread(0), 0x1000, FRAME, PAGE);
    machine.read(FRAME);
    machine.map_from(a.thread(0), 0x1000, FRAME, PAGE, Origin::Fresh);
    assert_eq!(owners(&machine), ["perhaps a 0x1000"]);
}

#[test]
fn an_interrupt_may_lengthen_a_preparation() {
    let (mut machine, a) = seeing_the_kernel();
    for (page, delay) in [(1, 300_000), (2, 1_000_000)] {
        machine.read(FRAME + page * PAGE);
        machine.wait(delay);
        machine.map_from(a, (1 + page) * PAGE, FRAME + page * PAGE, PAGE, Origin::Fresh);
    }
    assert_eq!(owners(&machine), ["a 0x2000 (preparation)", "[kernel other]"]);
}

#[test]
fn a_loss_ends_the_names_and_the_claims_of_former_owners() {
    let (mut machine, a) = seeing_the_kernel();
    machine.unmap(a, 0x1000, FRAME, PAGE);
    tell(&mut machine, OTHER, Some("[slab] dentry"));
    machine.kernel(Task::NONE, KernelEvent::KernelFramesLost);
    machine.read(OTHER);
    machine.write(FRAME);
    assert_eq!(rows(&machine, Key::Site), ["[kernel other]", "[unknown]"]);
}

#[test]
fn a_variable_names_a_line_only_if_it_has_all_of_it() {
    let (mut machine, _) = seeing_the_kernel();
    let (kind, names) = ("per-cpu".into(), "large small  last".into());
    let bases = vec![PhysAddr(OTHER), PhysAddr(OTHER + PAGE)];
    let variables = KernelVariables { kind, bases, sizes: vec![72, 56, 64, 64], names };
    machine.kernel(Task::NONE, KernelEvent::KernelVariables(Box::new(variables)));
    [0, LINE, 2 * LINE, 3 * LINE, PAGE, PAGE + 4 * LINE, 0]
        .into_iter()
        .for_each(|at| machine.read(OTHER + at));
    let report = open(&machine).report(Key::Object).unwrap();
    let mut rows = Vec::from_iter(report.rows.iter().map(|row| (&*row.name, row.reads)));
    rows.sort();
    assert_eq!(rows, [("[kernel other]", 3), ("[per-cpu] large", 3), ("[per-cpu] last", 1)]);
}

#[test]
fn candidates_give_the_row_that_they_share_and_no_other() {
    let mut machine = Synthetic::new(2);
    let tasks =
        [(10, "sort"), (11, "sort"), (12, "tr")].map(|(pid, name)| machine.process(pid, name));
    for (task, name) in tasks.into_iter().zip(["/lib/libc.so", "/lib/libc.so", "/a link"]) {
        machine.mapping(task, 0x1000, PAGE, name);
        machine.map_from(task, 0x1000, FRAME, PAGE, Origin::File);
    }
    machine.run(0, tasks[0]);
    for other in &tasks[1..] {
        machine.run(1, *other);
        machine.read(FRAME);
    }
    assert_eq!(rows(&machine, Key::Process), ["[ambiguous]"; 2]);
    assert_eq!(rows(&machine, Key::Program), ["sort", "[ambiguous]"]);
    for key in [Key::Mapping, Key::Object] {
        assert_eq!(rows(&machine, key), ["/lib/libc.so", "[ambiguous]"]);
    }
}
