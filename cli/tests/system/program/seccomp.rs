//! Programs that forbid themselves the system calls that the shim would make.

use std::path::Path;
use std::process::Command;

use super::daemon::{COUNT, Daemon, Recording, SIZE, build, with_shim};
use crate::support::{Case, Need, cases};

const LIBSECCOMP: &str = "/usr/lib/x86_64-linux-gnu/libseccomp.so.2";

pub fn cases() -> Vec<Case> {
    let library = || (!Path::new(LIBSECCOMP).exists()).then(|| format!("needs {LIBSECCOMP}"));
    cases![
        new_threads_are_followed_where_sockets_are_forbidden,
        a_filter_of_libseccomp_is_obeyed: [Need::Custom(library)],
        a_thread_that_may_only_exit_loses_nothing,
        the_strict_mode_and_an_unseen_filter_cost_counted_events,
        a_new_program_is_followed_only_under_harmless_filters,
    ]
}

/// The program must succeed.
fn record(folder: &Path, arguments: &[&str]) -> Recording {
    let mut command = Command::new(build(folder, "seccomp.c", &[]));
    Daemon::spawn(folder, with_shim(folder), command.args(arguments).current_dir(folder)).finish()
}

/// Thousands of objects, and the events that were lost.
fn counts(recording: &Recording) -> (usize, u64) {
    (recording.objects(SIZE).len() / COUNT, recording.lost)
}

fn new_threads_are_followed_where_sockets_are_forbidden(folder: &Path) {
    for way in ["prctl", "syscall"] {
        // All but the forked child's.
        let recording = record(folder, &[way]);
        assert_eq!(counts(&recording), (6, 0));
        assert_eq!(recording.function(recording.objects(SIZE)[2 * COUNT].stack), "churn");
    }
    assert_eq!(counts(&record(folder, &["harmless"])), (7, 0));
}

fn a_filter_of_libseccomp_is_obeyed(folder: &Path) {
    assert_eq!(counts(&record(folder, &["library"])), (6, 0));
}

fn a_thread_that_may_only_exit_loses_nothing(folder: &Path) {
    let recording = record(folder, &["only-exit"]);
    // Without a time-stamp counter to rely on, the shim would have to ask for the time.
    let source = "/sys/devices/system/clocksource/clocksource0/current_clocksource";
    let has_tsc = std::fs::read_to_string(source).unwrap().starts_with("tsc");
    assert_eq!(counts(&recording), if has_tsc { (51, 0) } else { (1, 1) });
}

fn the_strict_mode_and_an_unseen_filter_cost_counted_events(folder: &Path) {
    // The kernel refuses the strict mode to a process that has a filter, as in a container.
    if std::fs::read_to_string("/proc/self/status").unwrap().contains("Seccomp:\t0") {
        assert_eq!(counts(&record(folder, &["strict"])), (1, 1));
        let (thousands, lost) = counts(&record(folder, &["unseen"]));
        assert!(thousands == 2 && lost >= 8 * COUNT as u64, "{thousands} {lost}");
    }
}

fn a_new_program_is_followed_only_under_harmless_filters(folder: &Path) {
    build(folder, "exec.c", &[]);
    assert_eq!(counts(&record(folder, &["harmless", "./exec"])), (3, 0));
    assert_eq!(counts(&record(folder, &["harmless", "./seccomp", "harmless", "./exec"])), (4, 0));
    assert_eq!(counts(&record(folder, &["prctl", "./exec"])), (1, 0));
    assert_eq!(counts(&record(folder, &["prctl", "./seccomp", "harmless", "./exec"])), (1, 0));
    assert_eq!(counts(&record(folder, &["unseen", "./exec"])), (1, 0));
}
