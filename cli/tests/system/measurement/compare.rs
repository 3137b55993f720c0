use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use hmtt_annotate::synthetic::{Synthetic, Task};
use hmtt_protocol::event::{Body, MeasurementEvent, ProgramEvent, StackFrame, StackId};
use serde_json::{Value, json};

use crate::support::{Case, cases, fails, hmtt, json, succeeds};

pub fn cases() -> Vec<Case> {
    cases![
        compare_finds_the_object_that_changed_and_drops_warm_up,
        compare_follows_threads_and_moved_sites,
        compare_says_when_it_cannot_tell,
        compare_takes_time_and_energy_too,
        compare_takes_a_confidence_a_least_share_and_a_warm_up,
    ]
}

/// Runs in which pid and addresses vary, and the table is read this often.
fn set(folder: &Path, name: &str, table_reads: &[u64]) -> PathBuf {
    let set = folder.join(name);
    fs::create_dir(&set).unwrap();
    for (run, reads) in (1..).zip(table_reads) {
        let mut machine = Synthetic::new(1);
        let (task, base) = (machine.process(100 + run, "join"), u64::from(run) << 20);
        machine.map(task, base, 0x10_0000, 0x2000);
        for (function, offset, reads) in
            [("table", 0, *reads), ("input", 0x1000, 500 + u64::from(run % 3))]
        {
            let stack = machine.stack(&[function]);
            machine.alloc(task, base + offset, 0x1000, stack);
            machine.begin_region(task, function);
            (0..reads).for_each(|_| machine.read(0x10_0000 + offset));
            machine.end_region(task);
        }
        for (domain, microjoules) in
            [("package-0", *reads), ("package-0/core", 90), ("package-0/dram", 7)]
        {
            let energy = MeasurementEvent::Energy { domain: domain.into(), microjoules };
            machine.event(Task::NONE, Body::Measurement(energy), false);
        }
        machine.clock();
        machine.save(&set.join(format!("run-{run:03}"))).unwrap();
    }
    set
}

fn compare(before: &Path, after: &Path) -> Command {
    let mut command = hmtt();
    command.arg("compare").arg(before).arg("--with").arg(after);
    command
}

fn changes(result: &Value) -> Value {
    let rows = result["rows"].as_array().unwrap().iter();
    rows.map(|row| json!([row["name"], row["difference"]["value"], row["verdict"]])).collect()
}

fn compare_finds_the_object_that_changed_and_drops_warm_up(folder: &Path) {
    let before = set(folder, "before", &[3000, 1003, 998, 1001, 995, 1005, 998]);
    let after = set(folder, "after", &[801, 795, 806, 799, 803, 796]);
    let result = json(compare(&before, &after).args(["--by", "object"]));
    assert_eq!([&result["before"]["runs"], &result["before"]["warmup"]], [6, 1]);
    let expected = json!([
        ["table (table.c:1)", -200.0, "less"],
        ["input (input.c:1)", 0.0, "no detectable difference"],
    ]);
    assert_eq!(changes(&result), expected);
    let table = succeeds(compare(&before, &after).args(["--by", "region"]));
    assert!(table.contains("-20.00%") && table.contains("1 more dropped as warm-up"), "{table}");
}

fn compare_follows_threads_and_moved_sites(folder: &Path) {
    // The second site moves to the line that the first had.
    let run = |name: &str, pid, lines: [u32; 2], reads: [u64; 2]| {
        let mut machine = Synthetic::new(1);
        let task = machine.process(pid, "join");
        machine.map(task, 0, 0x10_0000, 0x2000);
        for (index, (line, reads)) in (0..).zip(lines.into_iter().zip(reads)) {
            let (function, source) = (Some("main".into()), Some(("join.c".into(), line)));
            let frames = vec![StackFrame { function, source, ..StackFrame::default() }];
            let (stack, offset) = (StackId(100 + index), u64::from(index) * 0x1000);
            machine.program(Task::NONE, ProgramEvent::Stack { stack, frames, site: 0 });
            machine.alloc(task, offset, 0x1000, stack);
            (0..reads).for_each(|_| machine.read(0x10_0000 + offset));
        }
        machine.save(&folder.join(name)).unwrap();
        folder.join(name)
    };
    let (before, after) =
        (run("before", 100, [20, 30], [900, 50]), run("after", 200, [10, 20], [600, 60]));
    let by = |key| changes(&json(compare(&before, &after).args(["--by", key])));
    let sites = json!([
        ["main (join.c:20 → 10)", -300.0, "too few runs"],
        ["main (join.c:30 → 20)", 10.0, "too few runs"],
    ]);
    assert_eq!(by("site"), sites);
    assert_eq!(by("thread"), json!([["join #1", -290.0, "too few runs"]]));
}

fn compare_says_when_it_cannot_tell(folder: &Path) {
    let (before, after) = (set(folder, "before", &[1000, 1002]), set(folder, "after", &[10, 12]));
    let table = succeeds(&mut compare(&before, &after));
    assert!(table.contains("too few runs") && table.contains("--repeat 4"), "{table}");
    assert!(succeeds(&mut compare(&before.join("run-001"), &after)).contains("too few runs"));
    for (more, expected) in [
        (["--metric", "speed"], "accesses, reads, writes, stall, time, energy"),
        (["--by", "colour"], "process, thread"),
        (["--confidence", "0.05"], "give 95%"),
        (["--warmup", "2"], "lower --warmup"),
    ] {
        let message = fails(compare(&before, &after).args(more));
        assert!(message.contains(expected), "{message}");
    }
}

fn compare_takes_time_and_energy_too(folder: &Path) {
    let before = set(folder, "before", &[100, 101, 102, 103]);
    let after = set(folder, "after", &[200, 201, 202, 203]);
    let time = json(compare(&before, &after).args(["--metric", "time", "--by", "region"]));
    assert_eq!(time["total"]["difference"]["value"], 1000.0);
    assert_eq!(time["rows"][0]["name"], "table");
    let input = json(compare(&before, &after).args(["--metric", "time", "--region", "input"]));
    assert_eq!(input["total"]["difference"]["value"], 0.0);
    let energy = json(compare(&before, &after).args(["--metric", "energy"]));
    assert_eq!(energy["total"]["values_before"], json!([107.0, 108.0, 109.0, 110.0]));
    assert_eq!(changes(&energy)[0], json!(["package-0", 100.0, "more"]));
}

fn compare_takes_a_confidence_a_least_share_and_a_warm_up(folder: &Path) {
    let before = set(folder, "before", &[100, 103, 106, 109]);
    let after = set(folder, "after", &[200, 203, 206, 209]);
    let with = |flag| json(compare(&before, &after).args(["--by", "region", flag]));
    // Four runs against four can be this far apart by chance in 2 of 70 orders.
    assert_eq!(with("--confidence=97%")["total"]["verdict"], "more");
    assert_eq!(with("--confidence=98%")["total"]["verdict"], "too few runs");
    assert_eq!(with("--min-share=20%")["rows"].as_array().unwrap().len(), 2);
    assert_eq!(changes(&with("--min-share=80%")), json!([["[2 smaller rows]", 100.0, "more"]]));
    assert_eq!(with("--warmup=2")["rows"][0]["values_before"], json!([106.0, 109.0]));
}
