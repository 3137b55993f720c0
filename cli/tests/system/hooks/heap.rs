use std::collections::{BTreeMap, HashMap, HashSet};
use std::io::{BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use hmtt_protocol::event::{Body, Event, KernelEvent, ProgramEvent};

use super::{HERE, events, facts};
use crate::support::{Case, Need, cases, compile, hmtt, source, succeeds};

pub fn cases() -> Vec<Case> {
    cases![
        uprobes_see_each_call_of_the_malloc_family_once: [Need::Root],
        uprobes_see_the_heap_of_a_static_program: [Need::Root],
        uprobes_see_the_heap_of_a_running_program: [Need::Root],
        uprobes_let_operator_new_throw: [Need::Root, Need::Program("c++")],
        uprobes_leave_a_go_program_running: [Need::Root, Need::Program("go")],
        uprobes_own_up_to_a_program_without_symbols: [Need::Root],
        uprobes_count_the_start_of_a_child_as_lost: [Need::Root],
    ]
}

fn recorder(folder: &Path) -> Command {
    let mut record = hmtt();
    record.args(["record", "--heap", "uprobes", "-o"]).arg(folder.join("capture"));
    record
}

fn record_and_check(folder: &Path, program: &Path) {
    let output = succeeds(recorder(folder).arg("--").arg(program));
    let events = events(&folder.join("capture"));
    check(&output, &events);
    assert_eq!(losses(&events), HashSet::new());
}

fn family(folder: &Path, flags: &[&str]) -> PathBuf {
    compile(folder, &format!("{HERE}/heap.c"), flags)
}

fn losses(events: &[Event]) -> HashSet<u32> {
    let is_loss = |event: &&Event| matches!(event.body, Body::Program(ProgramEvent::Loss { .. }));
    events.iter().filter(is_loss).map(|event| event.pid).collect()
}

/// The objects whose site is in `allocate_all` must be, thread by thread, just those printed.
pub fn check(output: &str, events: &[Event]) {
    let mut printed: BTreeMap<u64, Vec<(u64, u64)>> = BTreeMap::new();
    for object in &facts(output)["object"] {
        printed.entry(object[0]).or_default().push((object[1], object[2]));
    }
    let mut seen: BTreeMap<u64, Vec<(u64, u64)>> = BTreeMap::new();
    let (mut sites, mut ours) = (HashMap::new(), HashSet::new());
    for event in events {
        let Body::Program(change) = &event.body else { continue };
        let mut note = |object| seen.entry(event.tid.into()).or_default().push(object);
        match change {
            ProgramEvent::Stack { stack, frames, site } => {
                let function = frames.get(usize::from(*site)).and_then(|at| at.function.as_deref());
                sites.insert(stack, function);
            }
            ProgramEvent::Alloc { vaddr, size, stack, .. }
                if sites[stack] == Some("allocate_all") =>
            {
                ours.insert(vaddr);
                note((vaddr.0, *size));
            }
            ProgramEvent::Alloc { vaddr, .. } => {
                assert!(!ours.remove(vaddr), "a nested call has counted: {event:?}");
            }
            ProgramEvent::Free { vaddr, .. } if ours.remove(vaddr) => note((vaddr.0, 0)),
            _ => {}
        }
    }
    assert_eq!(seen, printed, "sites: {sites:?}");
}

fn uprobes_see_each_call_of_the_malloc_family_once(folder: &Path) {
    record_and_check(folder, &family(folder, &[]));
}

fn uprobes_see_the_heap_of_a_static_program(folder: &Path) {
    record_and_check(folder, &family(folder, &["-static"]));
}

fn uprobes_let_operator_new_throw(folder: &Path) {
    record_and_check(folder, &compile::<&str>(folder, &format!("{HERE}/throw.cpp"), &[]));
}

fn uprobes_leave_a_go_program_running(folder: &Path) {
    let mut build = Command::new("go");
    build.args(["build", "-o", "stacks"]).arg(source(&format!("{HERE}/stacks.go")));
    succeeds(build.env("GOCACHE", folder.join("cache")).current_dir(folder));
    record_and_check(folder, &folder.join("stacks"));
}

fn uprobes_see_the_heap_of_a_running_program(folder: &Path) {
    let mut program = Command::new(family(folder, &[]));
    let mut program =
        program.arg("wait").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (mut printed, mut output) = (BufReader::new(program.stdout.take().unwrap()), String::new());
    printed.read_line(&mut output).unwrap();

    let mut record = recorder(folder);
    let mut record =
        record.args(["-p", &program.id().to_string()]).stderr(Stdio::piped()).spawn().unwrap();
    let mut messages = BufReader::new(record.stderr.take().unwrap()).lines();
    assert!(messages.any(|line| line.unwrap().starts_with("hmtt: recording;")));
    program.stdin.take().unwrap().write_all(b"\n").unwrap();
    printed.read_to_string(&mut output).unwrap();
    assert!(program.wait().unwrap().success() && record.wait().unwrap().success());
    check(&output, &events(&folder.join("capture")));
}

fn uprobes_own_up_to_a_program_without_symbols(folder: &Path) {
    succeeds(recorder(folder).arg("--").arg(family(folder, &["-static", "-s"])));
    assert!(events(&folder.join("capture")).iter().any(|event| matches!(
        &event.body,
        Body::Kernel(KernelEvent::Notice { text }) if text.contains("static and has no symbols")
    )));
}

fn uprobes_count_the_start_of_a_child_as_lost(folder: &Path) {
    let program = family(folder, &[]);
    let output = succeeds(recorder(folder).args(["--", "sh", "-c", "\"$0\"; true"]).arg(program));
    let child = facts(&output)["main"][0][0] as u32;
    assert_eq!(losses(&events(&folder.join("capture"))), [child].into());
}
