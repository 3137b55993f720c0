//! The flags of `export` and `import` that no format's own test shows at work.

use std::fs;
use std::io::Read;
use std::path::Path;
use std::process::Stdio;

use super::{CLASSIC_COLUMNS, export, read_with, scene};
use crate::files::{assert_says, shell};
use crate::support::{Case, Need, cases, fails, hmtt, json, succeeds};

pub fn cases() -> Vec<Case> {
    cases![
        dramsim3_is_told_its_last_cycle,
        a_layout_moves_what_classic_files_cannot_hold,
        the_length_of_a_classic_cycle_sets_the_times,
        threads_are_as_many_as_asked_for,
        every_format_has_the_same_bytes_for_any_number_of_threads,
        a_full_disk_ends_all_threads,
        an_interval_sets_the_points_of_a_curve: [Need::PythonModule("perfetto")],
    ]
}

fn dramsim3_is_told_its_last_cycle(folder: &Path) {
    scene::busy(folder, 3);
    for more in ["--tck 0.625ns >out", "--from 20us --pid 100 -o out"] {
        let script = format!("hmtt export capture --format dramsim3 2>&1 {more}");
        let said = succeeds(&mut shell(folder, &script));
        let requests = fs::read_to_string(folder.join("out")).unwrap();
        let last = requests.split_whitespace().next_back().unwrap();
        assert_says(&said, &format!("the last cycle is {last}: DRAMsim3 needs a -c above"));
    }
}

fn a_layout_moves_what_classic_files_cannot_hold(folder: &Path) {
    let (capture, _) = scene::small(folder);
    let write = |layout: &str| {
        fs::write(folder.join("layout"), layout).unwrap();
        shell(folder, "hmtt export capture --format classic --layout layout -o x")
    };
    for in_the_way in ["hole_start = '4G'", "kernel_tags = 0x300000"] {
        assert_says(&fails(&mut write(in_the_way)), "--layout");
        assert!(!folder.join("x.trace").exists() && !folder.join("x.kt").exists());
    }
    succeeds(&mut write("hole_size = 0\nkernel_tags = '8G'"));
    let original = succeeds(export(&capture, "csv").args(CLASSIC_COLUMNS));
    let columns = format!("--format csv {}", CLASSIC_COLUMNS.join(" "));
    for reader in
        ["export x.trace --layout layout", "import x.trace --layout layout -o y; hmtt export y"]
    {
        assert_eq!(succeeds(&mut shell(folder, &format!("hmtt {reader} {columns}"))), original);
    }
    assert_says(&fails(&mut export(&folder.join("x.trace"), "csv")), "no kernel tags");
}

fn the_length_of_a_classic_cycle_sets_the_times(folder: &Path) {
    let (capture, cycles) = scene::small(folder);
    let trace = folder.join("x.trace");
    let said = succeeds(&mut shell(folder, "hmtt export capture --format classic -o x 2>&1"));
    assert_says(&said, "read these with --cycle-ns 1");
    let times = |from: &Path, flags: &[&str]| {
        succeeds(export(from, "csv").args(["--columns", "time_ns"]).args(flags))
    };
    assert_eq!(times(&trace, &["--cycle-ns", "1"]), times(&capture, &[]));
    let slow = format!("time_ns\n{}", cycles.map(|cycle| format!("{}\n", 4 * cycle)).concat());
    assert_eq!(times(&trace, &["--cycle-ns", "4ns"]), slow);
    succeeds(&mut shell(folder, "hmtt import x.trace --cycle-ns 4 --output slow"));
    assert_eq!(times(&folder.join("slow"), &[]), slow);
    assert_eq!(json(hmtt().arg("info").arg(folder.join("slow")))["cycle_ns"], 4.0);
}

fn threads_are_as_many_as_asked_for(folder: &Path) {
    let capture = scene::busy(folder, 20);
    let run = |threads: &str| {
        let mut command = export(&capture, "csv");
        let mut child =
            command.args(["--threads", threads]).stdout(Stdio::piped()).spawn().unwrap();
        let (mut out, mut text) = (child.stdout.take().unwrap(), vec![0]);
        // The export is now under way, and waits for us.
        out.read_exact(&mut text).unwrap();
        let running = fs::read_dir(format!("/proc/{}/task", child.id())).unwrap().count();
        out.read_to_end(&mut text).unwrap();
        assert!(child.wait().unwrap().success());
        (running, text)
    };
    let [one, five] = ["1", "5"].map(run);
    assert_eq!(five.0, one.0 + 4);
    assert!(five.1 == one.1);
}

fn every_format_has_the_same_bytes_for_any_number_of_threads(folder: &Path) {
    // Several blocks, and several of Parquet's row groups.
    let capture = scene::busy(folder, 280);
    for words in [
        "csv --columns default,actor,actor_pid",
        "parquet --columns cycle,op,object",
        "perfetto",
        "perfetto --interval 1ns --pid 100 --object 0x10001000",
        "pprof",
        "dramsim3 --process sort",
        "ramulator",
        "ramulator2",
        "classic",
    ] {
        let (format, more) = words.split_once(' ').unwrap_or((words, ""));
        let [one, two, five] = ["1", "2", "5"].map(|threads| {
            let out = tempfile::tempdir_in(folder).unwrap();
            let mut export = export(&capture, format);
            export.args(more.split_whitespace()).args(["--threads", threads, "-o", "out"]);
            succeeds(export.current_dir(&out));
            succeeds(&mut shell(out.path(), "cksum *"))
        });
        assert!(one == two && one == five, "{words}: {one}{two}{five}");
    }
}

fn a_full_disk_ends_all_threads(folder: &Path) {
    let capture = scene::busy(folder, 150);
    for format in ["csv", "parquet", "ramulator"] {
        let said = fails(export(&capture, format).args(["--threads", "3", "-o", "/dev/full"]));
        assert_says(&said, "No space left");
    }
}

fn an_interval_sets_the_points_of_a_curve(folder: &Path) {
    let capture = scene::busy(folder, 10);
    for (interval, nanoseconds) in [("7us", 7000), ("0.02ms", 20_000)] {
        let mut export = export(&capture, "perfetto");
        export.args(["--interval", interval]);
        let timeline = read_with("read_perfetto.py", &mut export, &folder.join("timeline"));
        let times = timeline["times"]["Memory bus/DRAM reads"].as_array().unwrap();
        // The last point is where the trace ends.
        let times: Vec<_> = times[..times.len() - 1].iter().flat_map(|it| it.as_u64()).collect();
        assert!(times.iter().all(|time| time % nanoseconds == 0), "{times:?}");
        assert!(times.windows(2).any(|pair| pair[1] - pair[0] == nanoseconds), "{times:?}");
        let bytes =
            ["reads", "writes"].map(|op| &timeline["bytes"][format!("Memory bus/DRAM {op}")]);
        assert_eq!(bytes.iter().flat_map(|it| it.as_u64()).sum::<u64>(), 10_000 * 64);
    }
}
