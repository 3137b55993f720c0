//! The cases on which heap tracers are known to fail, each with its exact count.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use super::daemon::{COUNT, Recording, SIZE, build, trace};
use crate::support::{Case, Need, cases, source, succeeds};

pub const JEMALLOC: &str = "/usr/lib/x86_64-linux-gnu/libjemalloc.so.2";
const TCMALLOC: &str = "/usr/lib/x86_64-linux-gnu/libtcmalloc_minimal.so.4";

pub fn cases() -> Vec<Case> {
    let allocators = || {
        [JEMALLOC, TCMALLOC, "/usr/include/mimalloc.h", "/usr/include/jemalloc"]
            .iter()
            .find(|it| !Path::new(it).exists())
            .map(|it| format!("needs {it}"))
    };
    cases![
        every_allocation_function_is_counted_once,
        realloc_leaves_no_false_leak,
        a_forked_child_reports_as_itself,
        forking_beside_a_busy_thread_loses_nothing,
        events_survive_exec,
        vfork_and_posix_spawn_are_followed,
        events_survive_closed_descriptors,
        events_survive_sigkill,
        constructors_and_destructors_are_followed,
        a_signal_handler_may_interrupt_the_shim,
        small_stacks_are_enough,
        anonymous_mappings_are_objects,
        errno_sizes_and_addresses_stay_as_they_were,
        every_operator_new_is_counted_and_still_throws,
        a_cpp_plug_in_works_in_a_c_program,
        a_programs_own_operators_stay_in_charge,
        a_second_allocator_is_followed: [Need::Custom(allocators)],
        an_allocators_own_functions_are_followed: [Need::Custom(allocators)],
        real_programs_give_the_same_output: [Need::Program("sqlite3"), Need::Program("git"), Need::Program("java")],
    ]
}

/// Checks that there were just so many objects, and that each was freed.
fn check(recording: Recording, count: usize) -> Recording {
    let objects = recording.objects(SIZE);
    let freed = objects.iter().filter(|object| object.is_freed).count();
    assert_eq!((objects.len(), freed), (count, count));
    recording
}

fn expect(folder: &Path, file: &str, count: usize) -> Recording {
    check(trace(folder, &mut Command::new(build(folder, file, &["-w"]))), count)
}

/// The numbers of objects of each process, in order of size.
fn by_process(recording: &Recording) -> Vec<usize> {
    let mut counts = BTreeMap::new();
    for object in recording.objects(SIZE) {
        *counts.entry(object.pid).or_default() += 1;
    }
    let mut counts: Vec<usize> = counts.into_values().collect();
    counts.sort();
    counts
}

fn every_allocation_function_is_counted_once(folder: &Path) {
    expect(folder, "family.c", 9 * COUNT);
}

fn realloc_leaves_no_false_leak(folder: &Path) {
    let recording = expect(folder, "realloc.c", COUNT);
    let first = recording.objects(2473);
    assert!(first.len() == COUNT && first.iter().all(|object| object.is_freed));
}

fn a_forked_child_reports_as_itself(folder: &Path) {
    let recording = expect(folder, "fork.c", 5 * COUNT);
    assert_eq!(by_process(&recording), [COUNT, COUNT, 3 * COUNT]);
    assert!(recording.objects(SIZE).iter().all(|object| object.tid == object.pid));
}

fn forking_beside_a_busy_thread_loses_nothing(folder: &Path) {
    assert_eq!(by_process(&expect(folder, "fork_threads.c", 70 * COUNT)).len(), 21);
}

fn events_survive_exec(folder: &Path) {
    expect(folder, "exec.c", 2 * COUNT);
}

fn vfork_and_posix_spawn_are_followed(folder: &Path) {
    let recording = expect(folder, "spawn.c", 4 * COUNT + 1);
    assert_eq!(by_process(&recording), [COUNT, COUNT, 2 * COUNT + 1]);
}

fn events_survive_closed_descriptors(folder: &Path) {
    expect(folder, "close_all.c", 3 * COUNT);
}

fn events_survive_sigkill(folder: &Path) {
    expect(folder, "kill.c", COUNT);
}

fn constructors_and_destructors_are_followed(folder: &Path) {
    let recording = expect(folder, "lifetime.c", 4 * COUNT);
    let mut threads: Vec<u32> = recording.objects(SIZE).iter().map(|object| object.tid).collect();
    threads.sort();
    threads.dedup();
    assert_eq!(threads.len(), 101);
}

fn a_signal_handler_may_interrupt_the_shim(folder: &Path) {
    expect(folder, "signals.c", COUNT);
}

fn small_stacks_are_enough(folder: &Path) {
    expect(folder, "small_stack.c", 2 * COUNT);
}

fn anonymous_mappings_are_objects(folder: &Path) {
    expect(folder, "mappings.c", COUNT);
}

fn errno_sizes_and_addresses_stay_as_they_were(folder: &Path) {
    let native = succeeds(&mut Command::new(build(folder, "unchanged.c", &[])));
    assert_eq!(trace(folder, &mut Command::new(folder.join("unchanged"))).output, native);
}

fn check_operators(recording: Recording) {
    let recording = check(recording, 5 * COUNT);
    for object in recording.objects(SIZE) {
        assert_eq!(recording.function(object.stack), "shop::order(int)");
    }
}

fn every_operator_new_is_counted_and_still_throws(folder: &Path) {
    check_operators(trace(folder, &mut Command::new(build(folder, "operators.cpp", &[]))));
}

fn a_cpp_plug_in_works_in_a_c_program(folder: &Path) {
    let plugin = build(folder, "operators.cpp", &["-shared", "-fPIC"]);
    check_operators(trace(folder, Command::new(build(folder, "loader.c", &[])).arg(plugin)));
}

fn a_programs_own_operators_stay_in_charge(folder: &Path) {
    expect(folder, "own_new.cpp", COUNT);
}

fn a_second_allocator_is_followed(folder: &Path) {
    let (operators, forks) = (build(folder, "operators.cpp", &[]), build(folder, "fork.c", &[]));
    for allocator in [JEMALLOC, TCMALLOC] {
        check_operators(trace(folder, Command::new(&operators).env("LD_PRELOAD", allocator)));
        check(trace(folder, Command::new(&forks).env("LD_PRELOAD", allocator)), 5 * COUNT);
    }
}

fn an_allocators_own_functions_are_followed(folder: &Path) {
    let allocators =
        [["-DJEMALLOC", "-ljemalloc"], ["-DMIMALLOC", "-lmimalloc"], ["-DTCMALLOC", TCMALLOC]];
    let loader = build(folder, "loader.c", &[]);
    for [name, library] in allocators {
        for linking in ["-Wl,-z,lazy", "-Wl,-z,now", "-no-pie", "-shared"] {
            let built = build(folder, "entry_points.c", &[name, library, linking, "-fPIC"]);
            let mut command = Command::new(if linking == "-shared" { &loader } else { &built });
            if linking == "-shared" {
                let file = library.strip_prefix("-l").map(|name| format!("lib{name}.so.2"));
                command.arg(&built).env("LD_PRELOAD", file.unwrap_or(library.into()));
            }
            let recording = trace(folder, &mut command);
            let made = recording.output.trim().parse().unwrap();
            let recording = check(recording, made);
            let objects = recording.objects(SIZE);
            assert!(made >= 500 && objects.iter().all(|it| recording.function(it.stack) == "use"));
        }
    }
}

fn real_programs_give_the_same_output(folder: &Path) {
    let query = "with recursive n(i) as (select 1 union all select i + 1 from n where i < 3000) \
                 select i % 7, count(*), max(hex(i * i)) from n group by 1";
    let script = "import threading, json, subprocess\n\
                  t = threading.Thread(target=lambda: print(json.dumps(list(range(500))), flush=True))\n\
                  t.start(); t.join(); subprocess.run(['echo', 'child'])";
    let (walk, java) = (source("examples/walk.c"), source("examples/Walk.java"));
    let (walk, java) = (walk.to_str().unwrap(), java.to_str().unwrap());
    let commands: [&[&str]; 5] = [
        &["sqlite3", ":memory:", query],
        &["/usr/bin/python3", "-c", script],
        &["sh", "-c", "git diff --no-index --stat --patch \"$0\" \"$1\"; echo $?", walk, java],
        &["gcc", "-O2", "-S", "-o", "-", walk],
        &["java", "--list-modules"],
    ];
    for words in commands {
        let command = || {
            let mut command = Command::new(words[0]);
            command.args(&words[1..]);
            command
        };
        let recording = trace(folder, &mut command());
        assert_eq!(recording.output, succeeds(&mut command()), "{words:?}");
        assert!(recording.output.len() > 50 && recording.events.len() > 500, "{words:?}");
    }
}
