use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use hmtt_protocol::event::{Body, Event, KernelEvent, LossScope, ProgramEvent};

use super::{HERE, events, facts};
use crate::support::{Case, Need, cases, compile, hmtt, source, succeeds, wait_until};

const ALLOCATORS: Need = Need::Custom(|| {
    let files = ["libjemalloc_pic.a", "libmimalloc.so", "libtcmalloc_minimal.so.4"];
    let has = |file| Path::new("/usr/lib/x86_64-linux-gnu").join(file).exists();
    (!files.into_iter().all(has)).then(|| format!("needs {}", files.join(", ")))
});

pub fn cases() -> Vec<Case> {
    cases![
        uprobes_see_each_call_of_the_malloc_family_once: [Need::Root],
        uprobes_see_the_heap_of_a_static_program: [Need::Root],
        uprobes_see_the_heap_of_a_running_program: [Need::Root],
        uprobes_let_operator_new_throw: [Need::Root, Need::Program("c++")],
        uprobes_leave_a_go_program_running: [Need::Root, Need::Program("go")],
        uprobes_own_up_to_a_program_without_symbols: [Need::Root],
        uprobes_see_the_own_functions_of_other_allocators: [Need::Root, Need::Program("c++"), ALLOCATORS],
        uprobes_are_in_place_for_a_musl_program_behind_env: [Need::Root, Need::Program("musl-gcc")],
        uprobes_are_in_place_for_the_programs_that_a_guests_script_names: [Need::Guest("6.1")],
        uprobes_outlast_the_first_thread: [Need::Root],
        uprobes_outlast_a_change_of_user_by_exec: [Need::Root],
        uprobes_count_the_start_of_a_child_as_lost: [Need::Root],
        a_full_ring_casts_doubt_only_on_the_objects_of_its_lost_calls: [Need::Root],
        a_child_whose_probes_come_late_is_named: [Need::Root],
    ]
}

fn recorder(folder: &Path) -> Command {
    let mut record = hmtt();
    record.args(["record", "--heap", "uprobes", "-o"]).arg(folder.join("capture"));
    record
}

/// Returns why processes were not followed, and removes the capture.
fn record_and_check(folder: &Path, command: &[&Path]) -> Vec<String> {
    let output = succeeds(recorder(folder).arg("--").args(command));
    let events = events(&folder.join("capture"));
    check(&output, &events);
    assert_eq!(losses(&events), HashSet::new());
    fs::remove_dir_all(folder.join("capture")).unwrap();
    unfollowed(&events)
}

fn assert_followed(folder: &Path, program: &Path) {
    assert_eq!(record_and_check(folder, &[program]), [""; 0]);
}

fn unfollowed(events: &[Event]) -> Vec<String> {
    let causes = events.iter().filter_map(|event| match &event.body {
        Body::Kernel(KernelEvent::Unfollowed(why)) => Some(format!("{}: {}", why.name, why.cause)),
        _ => None,
    });
    causes.collect()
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
    assert_followed(folder, &family(folder, &[]));
}

fn uprobes_see_the_heap_of_a_static_program(folder: &Path) {
    assert_followed(folder, &family(folder, &["-static"]));
}

fn uprobes_let_operator_new_throw(folder: &Path) {
    assert_followed(folder, &compile::<&str>(folder, &format!("{HERE}/throw.cpp"), &[]));
}

fn uprobes_leave_a_go_program_running(folder: &Path) {
    let mut build = Command::new("go");
    build.args(["build", "-o", "stacks"]).arg(source(&format!("{HERE}/stacks.go")));
    succeeds(build.env("GOCACHE", folder.join("cache")).current_dir(folder));
    let causes = record_and_check(folder, &[&folder.join("stacks")]);
    assert!(matches!(&causes[..], [it] if it.starts_with("stacks: Go has")), "{causes:?}");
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
    family(folder, &["-static-pie", "-s"]);
    succeeds(recorder(folder).args(["--", "sh", "-c", "./heap; ./heap; true"]).current_dir(folder));
    let causes = unfollowed(&events(&folder.join("capture")));
    assert_eq!(causes, ["heap: it is static and has no symbols"; 2]);
}

fn a_child_whose_probes_come_late_is_named(folder: &Path) {
    family(folder, &["-static"]);
    let output =
        recorder(folder).args(["--", "sh", "-c", "./heap; true"]).current_dir(folder).output();
    assert!(String::from_utf8(output.unwrap().stderr).unwrap().contains("record it by itself"));
    assert_eq!(unfollowed(&events(&folder.join("capture"))), ["heap: its heap probes came late"]);
}

fn uprobes_see_the_own_functions_of_other_allocators(folder: &Path) {
    for flags in [
        &["-DJEMALLOC", "-l:libjemalloc_pic.a", "-lm"][..],
        &["-DMIMALLOC", "-lmimalloc"],
        &["-DTCMALLOC", "-l:libtcmalloc_minimal.so.4"],
    ] {
        for file in ["allocators.c", "throw.cpp"] {
            let flags = [flags, &["-fno-builtin"]].concat();
            assert_followed(folder, &compile(folder, &format!("{HERE}/{file}"), &flags));
        }
    }
}

fn uprobes_are_in_place_for_a_musl_program_behind_env(folder: &Path) {
    let program = folder.join("musl");
    for linking in ["-static", "-pie"] {
        let mut build = Command::new("musl-gcc");
        succeeds(
            build
                .args(["-g", linking, "-o"])
                .arg(&program)
                .arg(source(&format!("{HERE}/allocators.c"))),
        );
        assert_eq!(record_and_check(folder, &["env".as_ref(), "-i".as_ref(), &program]), [""; 0]);
    }
}

fn uprobes_are_in_place_for_the_programs_that_a_guests_script_names(folder: &Path) {
    family(folder, &["-static"]);
    compile::<&str>(folder, &format!("{HERE}/allocators.c"), &[]);
    fs::write(folder.join("job.sh"), "./heap >static.out\nenv -i ./allocators >bare.out\ntrue")
        .unwrap();
    let mut run = hmtt();
    succeeds(run.args("run -o capture --heap uprobes -- sh job.sh".split(' ')).current_dir(folder));
    let events = events(&folder.join("capture"));
    let printed =
        ["static.out", "bare.out"].map(|name| fs::read_to_string(folder.join(name)).unwrap());
    check(&printed.concat(), &events);
    assert_eq!((losses(&events), unfollowed(&events)), (HashSet::new(), vec![]));
}

/// The program loses its probes for a while, which must be counted, and then gets them back.
fn check_return_of_probes(folder: &Path, command: &[&Path]) {
    let mut record =
        recorder(folder).arg("--").args(command).stdin(Stdio::piped()).spawn().unwrap();
    let capture = folder.join("capture");
    wait_until("an object after the loss", || {
        let so_far = hmtt().arg("events").arg(&capture).output().unwrap().stdout;
        let so_far = String::from_utf8_lossy(&so_far);
        so_far.split_once(r#""kind":"loss""#).is_some_and(|(_, it)| it.contains(r#""size":77001"#))
    });
    assert!(record.wait().unwrap().success());
    let last = succeeds(hmtt().arg("events").arg(&capture));
    assert!(last.contains(r#""size":77002,"site":"go_on (leaving.c:"#));
    fs::remove_dir_all(capture).unwrap();
}

fn uprobes_outlast_the_first_thread(folder: &Path) {
    let program = compile::<&str>(folder, &format!("{HERE}/leaving.c"), &[]);
    check_return_of_probes(folder, &[&program]);
    check_return_of_probes(folder, &[&program, &program]);
}

fn uprobes_outlast_a_change_of_user_by_exec(folder: &Path) {
    let program = compile(folder, &format!("{HERE}/leaving.c"), &["-DSTAY"]);
    std::os::unix::fs::chown(&program, Some(65534), None).unwrap();
    fs::set_permissions(&program, fs::Permissions::from_mode(0o4755)).unwrap();
    check_return_of_probes(folder, &[&program]);
}

fn uprobes_count_the_start_of_a_child_as_lost(folder: &Path) {
    let program = family(folder, &[]);
    let output = succeeds(recorder(folder).args(["--", "sh", "-c", "\"$0\"; true"]).arg(program));
    let child = facts(&output)["main"][0][0] as u32;
    assert_eq!(losses(&events(&folder.join("capture"))), [child].into());
}

fn a_full_ring_casts_doubt_only_on_the_objects_of_its_lost_calls(folder: &Path) {
    let program = compile(folder, "hmtt-api/tests/programs/stall.c", &["-DWITHOUT_REGIONS"]);
    let capture = folder.join("capture");
    // What else the kernel does meanwhile can cost a record that concerns everybody.
    wait_until("a run that lost only its own records", || {
        let output = succeeds(recorder(folder).args(["--ring", "1M", "--"]).arg(&program));
        let (mut ranges, mut is_wide) = (Vec::new(), false);
        for event in events(&capture) {
            match event.body {
                Body::Kernel(KernelEvent::Loss { space, scope, .. }) => {
                    is_wide |= space.is_none() && scope == LossScope::Memory;
                }
                Body::Program(ProgramEvent::Loss { count, lost }) => {
                    assert_eq!(count, 0, "the ring's own loss counts these records");
                    ranges.extend(lost.unwrap().ranges.iter().map(|(at, size)| at.0..at.0 + size));
                }
                _ => {}
            }
        }
        fs::remove_dir_all(&capture).unwrap();
        let [kept, replaced] = ["kept", "replaced"].map(|name| {
            let object = &facts(&output)[name][0];
            object[0]..object[0] + object[1]
        });
        assert!(ranges.iter().any(|it| it.start <= replaced.start && replaced.end <= it.end));
        assert!(is_wide || ranges.iter().all(|it| it.end <= kept.start || kept.end <= it.start));
        !is_wide
    });
}
