//! The hard cases of attribution, one at a time.

use std::time::Duration;

use hmtt_annotate::synthetic::{Synthetic, Task};
use hmtt_annotate::{Filter, Key, Options, Trace};
use hmtt_capture::{CardKind, Manifest, Writer, classic};
use hmtt_protocol::event::{
    Allocator, Birth, Body, DmaAction, DmaDirection, Event, KernelEvent, Origin, ProgramEvent,
    Purpose,
};
use hmtt_protocol::{BusRecord, Cycles, Mark, Nanos, Op, PhysAddr, VirtAddr};

use crate::support::{
    FRAME, LINE, OTHER, PAGE, collect, one_process, open, owner, owners, rows, start,
};

const HUGE: u64 = 512 * PAGE;

fn dma(machine: &mut Synthetic, action: DmaAction, paddr: u64, size: u64) {
    machine.dma(action, DmaDirection::FromDevice, paddr, size);
}

fn kernel_memory(machine: &mut Synthetic, paddr: u64, purpose: Purpose) {
    let paddr = PhysAddr(paddr);
    machine
        .kernel(Task::NONE, KernelEvent::KernelMemory { paddr, size: PAGE, purpose, name: None });
}

#[test]
fn a_write_belongs_to_a_process_that_is_gone_until_the_line_has_crossed_the_bus() {
    let (mut machine, a) = one_process(1);
    machine.unmap(a, 0x1000, FRAME, PAGE);
    machine.kernel(a, KernelEvent::ProcessEnd { space: a.space });
    machine.idle(0);
    machine.write(FRAME);
    machine.write(FRAME);
    machine.read(FRAME + LINE);
    machine.write(FRAME + LINE);
    let kernel = "[kernel other]";
    assert_eq!(owners(&machine), ["a 0x1000", kernel, kernel, kernel]);
}

#[test]
fn a_write_that_either_of_two_owners_could_have_made_is_ambiguous() {
    let (mut machine, a) = one_process(1);
    machine.unmap(a, 0x1000, FRAME, PAGE);
    let b = machine.process(11, "b");
    machine.map(b, 0x5000, FRAME, PAGE);
    machine.write(FRAME);
    machine.read(FRAME + LINE);
    machine.write(FRAME + LINE);
    assert_eq!(owners(&machine), ["a 0x1000 or b 0x5000", "b 0x5040", "b 0x5040"]);
}

#[test]
fn a_write_belongs_to_a_freed_object() {
    let (mut machine, a) = one_process(1);
    let [old, new] = ["old", "new"].map(|function| machine.stack(&[function]));
    machine.alloc(a, 0x1000, 3 * LINE, old);
    machine.free(a, 0x1000);
    machine.write(FRAME);
    machine.alloc(a, 0x1000, 3 * LINE, new);
    machine.write(FRAME + LINE);
    machine.read(FRAME + 2 * LINE);
    machine.write(FRAME + 2 * LINE);
    let expected = ["old (old.c:1)", "[one of several]", "new (new.c:1)", "new (new.c:1)"];
    assert_eq!(rows(&machine, Key::Site), expected);
}

#[test]
fn a_write_never_belongs_to_the_thread_region_or_function_of_the_moment() {
    let (mut machine, a) = one_process(1);
    let worker = a.thread(12);
    machine.run(0, worker);
    machine.begin_region(worker, "load");
    let function = machine.stack(&["parse"]);
    machine.program(worker, ProgramEvent::FunctionEnter { function });
    machine.read(FRAME);
    machine.write(FRAME);
    assert_eq!(rows(&machine, Key::Thread), ["a (thread 12)", "[evictions]"]);
    assert_eq!(rows(&machine, Key::Region), ["load", "[evictions]"]);
    assert_eq!(rows(&machine, Key::Function), ["parse", "[evictions]"]);
}

#[test]
fn in_a_classic_trace_an_access_belongs_to_the_owner_of_the_moment() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("x.trace");
    let mut writer = classic::Writer::create(&path, classic::Layout::default()).unwrap();
    let (vaddr, paddr) = (VirtAddr(0x1000), PhysAddr(FRAME));
    let write = BusRecord::new(Cycles(1), paddr, Op::Write);
    for pid in [10, 11] {
        writer.access(write).unwrap();
        writer.map(pid, vaddr, paddr, PAGE).unwrap();
        writer.access(write).unwrap();
        writer.unmap(pid, vaddr, paddr, PAGE).unwrap();
    }
    writer.finish().unwrap();
    let found = collect(&Trace::open(&path, &Options::default()).unwrap(), owner);
    assert_eq!(found, ["[unknown]", "pid 10 0x1000", "[unknown]", "pid 11 0x1000"]);
}

#[test]
fn zeroing_is_credited_to_the_next_owner_within_the_look_ahead() {
    let (mut machine, a) = one_process(1);
    machine.read(OTHER);
    machine.wait(120_000);
    machine.read(OTHER + LINE);
    machine.wait(90_000);
    machine.map_from(a, 0x9000, OTHER, PAGE, Origin::Fresh);
    machine.read(OTHER + 2 * LINE);
    assert_eq!(owners(&machine), ["[kernel other]", "a 0x9040 (preparation)", "a 0x9080"]);
    assert_eq!(rows(&machine, Key::Object), ["[kernel other]", "[preparation]", "[anon]"]);
}

#[test]
fn a_read_of_a_shared_frame_belongs_to_the_owner_on_a_cpu() {
    let (mut machine, a) = one_process(2);
    let b = machine.process(11, "b");
    machine.map(b, 0x5000, FRAME, PAGE);
    machine.read(FRAME);
    machine.run(0, a);
    machine.read(FRAME);
    machine.run(1, b);
    machine.read(FRAME);
    assert_eq!(owners(&machine), ["b 0x5000", "a 0x1000", "a 0x1000 or b 0x5000"]);
}

#[test]
fn a_read_while_two_threads_run_has_a_process_but_no_thread() {
    let (mut machine, a) = one_process(2);
    machine.read(FRAME);
    machine.run(1, a.thread(12));
    machine.read(FRAME);
    machine.idle(0);
    machine.read(FRAME);
    assert_eq!(owners(&machine), ["a 0x1000"; 3]);
    assert_eq!(rows(&machine, Key::Thread), ["a (thread 10)", "[one of several]", "a (thread 12)"]);
}

#[test]
fn a_process_that_is_not_followed_may_have_read_a_library() {
    let mut machine = Synthetic::new(2);
    if let Body::Kernel(KernelEvent::Session(session)) = &mut machine.events[0].body {
        session.whole_system = false;
    }
    let a = machine.process(10, "a");
    machine.map(a, 0x1000, FRAME, PAGE);
    machine.map_from(a, 0x2000, OTHER, PAGE, Origin::File);
    [FRAME, OTHER, OTHER + PAGE].into_iter().for_each(|paddr| machine.read(paddr));
    assert_eq!(owners(&machine), ["a 0x1000", "perhaps a 0x2000", "[unknown]"]);
}

#[test]
fn a_forked_child_inherits_objects_but_no_dirty_lines() {
    let (mut machine, a) = one_process(1);
    let stack = machine.stack(&["table"]);
    machine.alloc(a, 0x1000, PAGE, stack);
    let child = start(&mut machine, 11, "child", Birth::Fork, false);
    machine.map(child, 0x1000, FRAME, PAGE);
    machine.run(0, child);
    machine.write(FRAME);
    machine.read(FRAME);
    assert_eq!(owners(&machine), ["a 0x1000", "child 0x1000"]);
    assert_eq!(rows(&machine, Key::Site), ["table (table.c:1)"; 2]);
}

#[test]
fn a_huge_page_is_followed_through_a_split_and_a_collapse() {
    let mut machine = Synthetic::new(1);
    let (a, vaddr, last) = (machine.process(10, "a"), 0x4000_0000, HUGE - PAGE);
    machine.map(a, vaddr, FRAME, HUGE);
    machine.read(FRAME + last);
    machine.unmap(a, vaddr, FRAME, PAGE);
    machine.read(FRAME);
    machine.read(FRAME + last);
    machine.unmap(a, vaddr + PAGE, FRAME + PAGE, last);
    machine.map(a, vaddr, OTHER, HUGE);
    machine.read(FRAME + last);
    machine.read(OTHER + last);
    let (own, kernel) = ("a 0x401ff000", "[kernel other]");
    assert_eq!(owners(&machine), [own, kernel, own, kernel, own]);
}

#[test]
fn a_page_keeps_its_object_through_migration_or_swap() {
    let (mut machine, a) = one_process(1);
    let stack = machine.stack(&["table"]);
    machine.alloc(a, 0x1000, PAGE, stack);
    machine.unmap(a, 0x1000, FRAME, PAGE);
    machine.wait(1_000_000);
    machine.map_from(a, 0x1000, OTHER, PAGE, Origin::Fresh);
    machine.read(FRAME);
    machine.read(OTHER);
    machine.write(FRAME + LINE);
    assert_eq!(owners(&machine), ["[kernel other]", "a 0x1000", "a 0x1040"]);
    assert_eq!(rows(&machine, Key::Site)[1..], ["table (table.c:1)"; 2]);
}

#[test]
fn a_moved_mapping_keeps_its_frames() {
    let (mut machine, a) = one_process(1);
    machine.unmap(a, 0x1000, FRAME, PAGE);
    machine.mapping(a, 0x9000, PAGE, "moved");
    machine.map(a, 0x9000, FRAME, PAGE);
    machine.read(FRAME);
    assert_eq!(owners(&machine), ["a 0x9000"]);
    assert_eq!(rows(&machine, Key::Mapping), ["moved"]);
}

#[test]
fn a_write_after_a_move_keeps_its_process_though_its_address_is_in_doubt() {
    let (mut machine, a) = one_process(1);
    machine.unmap(a, 0x1000, FRAME, PAGE);
    machine.map(a, 0x9000, FRAME, PAGE);
    let moved = Duration::from_nanos(machine.cycle);
    machine.wait(Synthetic::QUIET);
    machine.write(FRAME);
    machine.write(FRAME);
    assert_eq!(owners(&machine), ["a 0x1000 or a 0x9000", "a 0x9000"]);
    assert_eq!(rows(&machine, Key::Process), ["a", "a"]);
    assert_eq!(rows(&machine, Key::Page), ["[one of several]", "0x9000"]);
    let tenures = open(&machine).owners_at(PhysAddr(FRAME), moved).unwrap().tenures;
    let found: Vec<_> = tenures.iter().map(|it| (it.vaddr.0, it.is_former)).collect();
    assert_eq!(found, [(0x9000, false), (0x1000, true)]);
}

#[test]
fn a_reused_thread_id_is_a_new_thread_in_no_region() {
    let (mut machine, a) = one_process(1);
    let (worker, space) = (a.thread(12), a.space);
    for name in ["first", "second"] {
        machine.kernel(worker, KernelEvent::Name { space, name: name.into() });
        machine.run(0, worker);
        machine.read(FRAME);
        machine.begin_region(worker, "left open");
        machine.read(FRAME);
        machine.kernel(worker, KernelEvent::ThreadEnd { space });
        machine.run(0, a);
    }
    assert_eq!(rows(&machine, Key::Region), ["[none]", "left open", "[none]", "left open"]);
    let (first, second) = ("first (thread 12)", "second (thread 12)");
    assert_eq!(rows(&machine, Key::Thread), [first, first, second, second]);
}

#[test]
fn a_reused_pid_or_an_exec_starts_new_totals() {
    let (mut machine, a) = one_process(1);
    machine.read(FRAME);
    machine.unmap(a, 0x1000, FRAME, PAGE);
    machine.kernel(a, KernelEvent::ProcessEnd { space: a.space });
    let again = machine.process(10, "a");
    machine.map(again, 0x1000, FRAME, PAGE);
    machine.read(FRAME);
    machine.read(FRAME);
    let report = open(&machine).report(Key::Process).unwrap();
    let rows: Vec<_> = report.rows.iter().map(|row| (row.pid, row.reads)).collect();
    assert_eq!(rows, [(Some(10), 2), (Some(10), 1)]);
}

#[test]
fn inside_a_change_an_access_is_attributed_only_if_both_states_agree() {
    let (mut machine, a) = one_process(1);
    machine.map(a, 0x2000, OTHER, PAGE);
    machine.read(FRAME);
    machine.read(OTHER);
    machine.unmap(a, 0x1000, FRAME, PAGE);
    machine.events.last_mut().unwrap().span = Nanos(Synthetic::QUIET + 100);
    assert_eq!(owners(&machine), ["perhaps a 0x1000", "a 0x2000"]);
}

#[test]
fn an_access_within_the_clocks_error_of_an_unmarked_event_is_unsure() {
    let (mut machine, a) = one_process(1);
    let function = machine.stack(&["parse"]);
    machine.program(a, ProgramEvent::FunctionEnter { function });
    machine.cycle -= Synthetic::QUIET - 50;
    machine.read(FRAME);
    machine.wait(Synthetic::QUIET);
    machine.read(FRAME);
    assert_eq!(rows(&machine, Key::Function), ["[one of several]", "parse"]);
}

#[test]
fn the_kernels_memory_has_rows_of_its_own() {
    let (mut machine, a) = one_process(1);
    kernel_memory(&mut machine, OTHER, Purpose::Text);
    kernel_memory(&mut machine, OTHER + PAGE, Purpose::PageCache);
    let (space, paddr) = (a.space, PhysAddr(OTHER + 2 * PAGE));
    machine.kernel(a, KernelEvent::PageTable { space, paddr, vaddr: VirtAddr(0), level: 1 });
    (0..4).for_each(|page| machine.read(OTHER + page * PAGE));
    machine.kernel(a, KernelEvent::PageTableFree { space, paddr });
    machine.read(paddr.0);
    let (tables, other) = ("[page tables] (page walk)", "[kernel other]");
    assert_eq!(owners(&machine), ["[kernel text]", "[page cache]", tables, other, other]);
}

#[test]
fn a_sampled_frame_is_the_kernels_from_its_sample_on_unless_more_is_known() {
    let folder = tempfile::tempdir().unwrap();
    let writer = Writer::create(folder.path(), Manifest::new(CardKind::Samples)).unwrap();
    let sampled = || Purpose::Named("kernel data".into());
    for (sequence, paddr, purpose) in
        [(0, OTHER, Purpose::PageCache), (1, FRAME, sampled()), (2, OTHER, sampled())]
    {
        let (paddr, mark) = (PhysAddr(paddr), Some(Mark { stream: 0, sequence }));
        let body =
            Body::Kernel(KernelEvent::KernelMemory { paddr, size: PAGE, purpose, name: None });
        let event = Event { time: Nanos(sequence), span: Nanos(0), pid: 0, tid: 0, mark, body };
        writer.events().write(&[event]).unwrap();
    }
    for (cycle, paddr) in (0..).zip([FRAME, FRAME, OTHER]) {
        writer.bus().write(&[BusRecord::new(Cycles(cycle), PhysAddr(paddr), Op::Read)]).unwrap();
    }
    writer.finish().unwrap();
    let trace = Trace::open(folder.path(), &Options::default()).unwrap();
    let purpose = |paddr, nanos| {
        let found = trace.owners_at(PhysAddr(paddr), Duration::from_nanos(nanos)).unwrap();
        found.kernel.map(|group| trace.catalogue().label(group).name)
    };
    assert_eq!(purpose(FRAME, 0), None);
    assert_eq!(purpose(OTHER, 2).unwrap(), "[page cache]");
    assert_eq!(collect(&trace, owner)[1], "[kernel data]");
}

#[test]
fn an_access_is_dma_while_a_device_owns_the_buffer() {
    let (mut machine, _) = one_process(1);
    dma(&mut machine, DmaAction::Map, FRAME, LINE);
    machine.write(FRAME);
    machine.read(FRAME + LINE);
    for action in [DmaAction::SyncForCpu, DmaAction::SyncForDevice, DmaAction::Unmap] {
        dma(&mut machine, action, FRAME, LINE);
        machine.write(FRAME);
    }
    dma(&mut machine, DmaAction::AllocCoherent, OTHER, PAGE);
    machine.read(OTHER);
    let expected = ["dma", "cpu", "cpu", "dma", "cpu", "cpu or device"];
    assert_eq!(rows(&machine, Key::Source), expected);
}

#[test]
fn a_run_through_a_frame_changes_source_at_the_edge_of_each_buffer_and_of_its_synced_part() {
    let (mut machine, _) = one_process(1);
    dma(&mut machine, DmaAction::Map, FRAME + LINE, 4 * LINE);
    dma(&mut machine, DmaAction::SyncForCpu, FRAME + 3 * LINE, LINE);
    dma(&mut machine, DmaAction::AllocCoherent, FRAME + 6 * LINE, LINE);
    (0..8).for_each(|line| machine.write(FRAME + line * LINE));
    // The device only writes this buffer.
    machine.write(FRAME + LINE);
    machine.read(FRAME + 2 * LINE);
    let expected = ["cpu", "dma", "dma", "cpu", "dma", "cpu", "cpu or device", "cpu", "dma", "cpu"];
    assert_eq!(rows(&machine, Key::Source), expected);
}

#[test]
fn our_own_buffers_and_daemon_share_one_row() {
    let (mut machine, _) = one_process(1);
    kernel_memory(&mut machine, OTHER, Purpose::Tracer);
    let daemon = start(&mut machine, 2, "hmtt", Birth::Exec, true);
    machine.map(daemon, 0x1000, OTHER + PAGE, PAGE);
    machine.run(0, daemon);
    machine.read(OTHER);
    machine.write(OTHER + PAGE);
    assert_eq!(owners(&machine), ["[tracer]"; 2]);
}

#[test]
fn the_innermost_object_names_a_line() {
    let (mut machine, a) = one_process(1);
    let [arena, node] = ["arena", "node"].map(|function| machine.stack(&[function]));
    let (vaddr, allocator) = (VirtAddr(0), Allocator::Mmap);
    machine.program(a, ProgramEvent::Alloc { vaddr, size: 1 << 40, stack: arena, allocator });
    for (vaddr, size) in [(0x1040, LINE), (0x1080, 32), (0x10a0, 32)] {
        machine.alloc(a, vaddr, size, node);
    }
    machine.name_range(a, 0x10c0, LINE, "named");
    (0..4).for_each(|line| machine.read(FRAME + line * LINE));
    let expected = [
        "arena (arena.c:1), 1099511627776 bytes at 0x0",
        "node (node.c:1), 64 bytes at 0x1040",
        "[objects from node (node.c:1)]",
        "named",
    ];
    assert_eq!(rows(&machine, Key::Object), expected);
}

#[test]
fn a_region_filter_keeps_the_regions_nested_in_it() {
    let (mut machine, a) = one_process(1);
    for name in ["outer", "middle", "inner"] {
        machine.begin_region(a, name);
        machine.read(FRAME);
    }
    let filter = Filter { region: Some("middle".into()), ..Filter::default() };
    let trace = machine.trace(&Options { filter, ..Options::default() }).unwrap();
    let names: Vec<_> =
        trace.report(Key::Region).unwrap().rows.into_iter().map(|row| row.name).collect();
    assert_eq!(names, ["middle", "inner"]);
}

#[test]
fn a_run_past_the_limit_is_counted_and_not_followed() {
    let (mut machine, a) = one_process(1);
    machine.map(a, 1 << 40, 1 << 32, 1 << 38);
    machine.read(FRAME);
    assert_eq!(open(&machine).report(Key::Process).unwrap().trust.lost_events, 1);
}
