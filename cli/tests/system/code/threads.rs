//! What the CPU of an access settles, and the objects that no allocator hands out.

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::Value;

use super::{ask, build, name, reads, rows, trace};
use crate::support::{Case, Need, json, on_each_kernel};

pub fn cases() -> Vec<Case> {
    let body = threads_and_forks_on_two_cpus_have_their_own_reads_and_objects;
    on_each_kernel("threads_and_forks_on_two_cpus_have_their_own_reads_and_objects", body, |_| {
        vec![Need::Seconds(60)]
    })
}

/// Of each call of a reader.
const READS: u64 = 8 * (2 << 20) / 64;

fn threads_and_forks_on_two_cpus_have_their_own_reads_and_objects(folder: &Path, series: &str) {
    build(folder, "threads.c", "cc -O2 -g -pthread -o threads");
    build(folder, "threads.c", "cc -O2 -shared -fPIC -DLIBRARY -o library.so");
    let flags = ["--kernel", series, "--cpus", "2", "--memory", "6G", "--truth"];
    trace(folder, &flags, "./threads ./library.so");
    let all = rows(folder, "symbol,thread,object");
    let busy = |symbol: &str, count: usize, least: u64| {
        let own = Vec::from_iter(all.iter().filter(|row| name(row, "symbol").starts_with(symbol)));
        let busy = Vec::from_iter(own.iter().copied().filter(|row| reads([*row]) > 1000));
        assert!(
            busy.len() == count && busy.iter().all(|row| reads([*row]) >= least * 9 / 10),
            "{own:#?}"
        );
        busy
    };
    let distinct =
        |rows: &[&Value], key| BTreeSet::from_iter(rows.iter().map(|row| name(row, key))).len();

    for (symbol, kind) in [("read_own", "[thread-local]"), ("read_stack", "[stack]")] {
        let own = busy(symbol, 3, READS);
        for row in &own {
            let (_, thread) = name(row, "thread").split_once('(').unwrap();
            assert_eq!(name(row, "object"), format!("{kind} {}", thread.trim_end_matches(')')));
        }
        assert_eq!(distinct(&own, "thread"), 3);
    }
    let workers = busy("read_shared", 2, 8 * READS);
    assert!(
        distinct(&workers, "thread") == 2
            && workers.iter().all(|row| name(row, "object") == "table")
    );
    assert_ne!(workers[0]["pid"], workers[1]["pid"]);
    assert_eq!(name(busy("read_library", 1, READS)[0], "object"), "of_the_library");
    assert_eq!(name(busy("read_successor", 1, READS)[0], "object"), "[anon]");

    let accuracy = &json(&mut ask(folder, "info cap"))["accuracy"];
    let share =
        |verdict: &str| accuracy[verdict].as_f64().unwrap() / accuracy["checked"].as_f64().unwrap();
    assert!(share("right") > 0.999 && share("wrong") < 0.0001, "{accuracy}");
}
