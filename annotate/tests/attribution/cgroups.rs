//! Rows and owners by cgroup.

use std::time::Duration;

use hmtt_annotate::synthetic::Synthetic;
use hmtt_annotate::{Key, Ownership};
use hmtt_protocol::event::KernelEvent;
use hmtt_protocol::{Nanos, PhysAddr};

use crate::support::{FRAME, LINE, OTHER, PAGE, one_process, open, owners, rows};

#[test]
fn traffic_follows_a_process_from_one_cgroup_to_the_next() {
    let (mut machine, a) = one_process(1);
    machine.read(FRAME);
    for (path, reads) in [("/web", 2), ("/batch", 4), ("/web", 3), ("", 1)] {
        machine.cgroup(a, path);
        (0..reads).for_each(|_| machine.read(FRAME));
    }
    let b = machine.process(20, "b");
    machine.cgroup(b, "/batch");
    machine.map(b, 0x1000, OTHER, PAGE);
    (0..3).for_each(|_| machine.write(OTHER));

    let trace = open(&machine);
    let report = trace.report(Key::Cgroup).unwrap();
    let found: Vec<_> =
        report.rows.iter().map(|row| (&*row.name, row.pid, row.reads, row.writes)).collect();
    assert_eq!(found, [("/batch", None, 4, 3), ("/web", None, 5, 0), ("[unknown]", None, 2, 0)]);
    assert_eq!(report.unsure, 2);
    let processes = trace.report(Key::Process).unwrap().rows;
    let found: Vec<_> = processes.iter().map(|row| (&*row.name, row.cgroup.clone())).collect();
    assert_eq!(found, [("a", Some(None)), ("b", Some(Some("/batch".into())))]);
}

#[test]
fn what_happens_during_a_move_is_in_neither_cgroup() {
    let (mut machine, a) = one_process(1);
    machine.cgroup(a, "/old");
    machine.read(FRAME);
    machine.wait(10 * Synthetic::QUIET);
    machine.read(FRAME);
    machine.cgroup(a, "/new");
    machine.events.last_mut().unwrap().span = Nanos(5 * Synthetic::QUIET);
    machine.read(FRAME);
    assert_eq!(rows(&machine, Key::Cgroup), ["/old", "[unknown]", "/new"]);
}

#[test]
fn a_write_back_after_the_end_of_a_process_keeps_its_cgroup() {
    let (mut machine, a) = one_process(1);
    machine.cgroup(a, "/job");
    machine.unmap(a, 0x1000, FRAME, PAGE);
    machine.kernel(a, KernelEvent::ProcessEnd { space: a.space });
    machine.write(FRAME);
    assert_eq!(rows(&machine, Key::Cgroup), ["/job"]);
}

#[test]
fn an_ambiguous_access_has_a_cgroup_if_all_its_candidates_are_in_it() {
    let (mut machine, a) = one_process(2);
    let b = machine.process(20, "b");
    machine.map(b, 0x2000, FRAME, PAGE);
    machine.run(1, a);
    machine.cgroup(a, "/db");
    for path in ["/db", "/other"] {
        machine.cgroup(b, path);
        machine.read(FRAME + LINE);
    }
    assert_eq!(owners(&machine), ["a 0x1040 or b 0x2040"; 2]);
    assert_eq!(rows(&machine, Key::Cgroup), ["/db", "[ambiguous]"]);
}

#[test]
fn an_owner_has_the_cgroup_of_the_moment_or_of_its_mapping() {
    let (mut machine, a) = one_process(1);
    machine.cgroup(a, "/first");
    machine.map(a, 0x2000, OTHER, PAGE);
    machine.cgroup(a, "/second");
    let moment = Duration::from_nanos(machine.cycle);
    machine.read(OTHER);
    machine.cgroup(a, "/third");
    let trace = open(&machine);
    let path = |found: Ownership| found.tenures[0].cgroup.map(|id| trace.catalogue().cgroup(id));
    assert_eq!(path(trace.owners(PhysAddr(FRAME)).unwrap()), None);
    assert_eq!(path(trace.owners(PhysAddr(OTHER)).unwrap()), Some("/first"));
    assert_eq!(path(trace.owners_at(PhysAddr(OTHER), moment).unwrap()), Some("/second"));
}
