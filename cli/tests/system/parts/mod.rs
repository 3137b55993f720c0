//! What `hmtt run` leaves out of a trace: skipped parts, the tracer, and the fetching of files.

use std::fs;
use std::path::Path;

use serde_json::Value;

use crate::support::{Capture, Case, Need, cases, compile_with_api, fails, hmtt, succeeds};

const GUEST: Need = Need::Guest("6.1");
/// The lines that `stages.c` reads in one scan.
const SCAN: f64 = (16 << 20) as f64 / 64.0;

pub fn cases() -> Vec<Case> {
    cases![
        only_a_region_is_traced_and_its_objects_are_known: [GUEST, Need::Seconds(30)],
        a_region_ends_with_its_thread_and_yields_to_a_pause: [GUEST],
        a_stretch_of_time_is_traced: [GUEST],
        an_interrupt_in_a_skipped_part_is_no_reading_of_the_clock: [GUEST],
        a_part_that_never_comes_is_warned_of_and_a_senseless_one_refused: [GUEST],
        a_command_is_a_region_with_all_that_it_starts: [GUEST],
        outside_a_trace_a_region_is_only_its_command,
        the_shim_changes_neither_misses_nor_time_unless_blind: [GUEST, Need::Seconds(60)],
        files_are_warm_unless_cold_is_asked_for: [GUEST],
        pages_that_hidden_work_takes_over_give_no_wrong_writes: [GUEST],
        a_long_run_shows_its_progress: [GUEST],
    ]
}

fn build(folder: &Path, name: &str) {
    compile_with_api(folder, &format!("cli/tests/system/parts/{name}.c"));
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is no number"))
}

/// Of the rows whose names begin so.
fn sum(report: &Value, name: &str, column: &str) -> f64 {
    let rows = report["rows"].as_array().unwrap().iter();
    rows.filter(|row| row["name"].as_str().unwrap().starts_with(name))
        .map(|row| number(&row[column]))
        .sum()
}

/// When the card was started and paused.
fn card_events(capture: &Capture) -> Vec<Value> {
    let events = capture.text("events");
    let events = events.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    events.filter(|event| event["kind"] == "card").collect()
}

#[track_caller]
fn assert_near(found: f64, expected: f64, share: f64) {
    assert!((found - expected).abs() <= share * expected, "{found}, not {expected}");
}

fn only_a_region_is_traced_and_its_objects_are_known(folder: &Path) {
    build(folder, "stages");
    for (name, flags) in
        [("one", "--llc 1M"), ("two", "--machine desktop --llc 1M --cpus 2 --memory 6G")]
    {
        let capture =
            Capture::of(folder, name, &format!("{flags} --truth --only scan -- ./stages"));
        let info = capture.ask("info");
        let (traced, trust) = (&info["traced"], &info["trust"]);
        assert_near(
            sum(&capture.ask("report --by site"), "main (stages.c", "reads"),
            4.0 * SCAN,
            0.01,
        );
        assert_near(number(&trust["accesses"]), 4.0 * SCAN, 0.03);
        assert_eq!(
            (&traced["only"], &traced["stretches"]),
            (&"scan".into(), &2.into()),
            "{traced}"
        );
        // Each stretch has to fill the cache.
        assert_near(number(&traced["cold_reads"]), 2.0 * 16384.0, 0.01);
        assert_near(
            number(&trust["paused_ns"]) + number(&traced["traced_ns"]),
            number(&info["length_ns"]),
            0.3,
        );
        assert!(number(&trust["paused_ns"]) > number(&traced["traced_ns"]), "{info}");
        assert_eq!((&trust["lost_markers"], &trust["stray_markers"]), (&0.into(), &0.into()));
        assert!(number(&info["accuracy"]["right"]) > 0.999 * 4.0 * SCAN, "{info}");
        assert!(capture.text("info").contains("the region \"scan\""));
    }
}

fn a_region_ends_with_its_thread_and_yields_to_a_pause(folder: &Path) {
    build(folder, "stages");
    let capture = Capture::of(folder, "cap", "--llc 1M --only scan -- ./stages thread");
    assert_near(sum(&capture.ask("report --by site"), "main (stages.c", "reads"), SCAN, 0.01);
    let info = capture.ask("info");
    assert_eq!(info["traced"]["stretches"], 1);
    assert_eq!(card_events(&capture).last().unwrap()["request"], "pause");
}

fn a_stretch_of_time_is_traced(folder: &Path) {
    // On the simple machine, the guest's time is the trace's, if the tracer's share is in it too.
    let script = "i=0; while [ $i -lt 30000 ]; do i=$((i + 1)); done; echo done";
    fs::write(folder.join("count.sh"), script).unwrap();
    let mut run = hmtt();
    run.current_dir(folder).args(
        "run -o cap --machine simple --blind --heap off --skip 100ms --for 30ms -- sh count.sh"
            .split(' '),
    );
    assert_eq!(succeeds(&mut run), "done\n");
    let capture = Capture(folder.join("cap"));
    let info = capture.ask("info");
    assert_near(number(&info["traced"]["traced_ns"]), 30e6, 0.05);
    assert!(number(&info["traced"]["guest_ns"]) > 150e6, "{info}");
    let times = Vec::from_iter(card_events(&capture).iter().map(|it| number(&it["time_ns"])));
    assert_near(times[1] - times[0], 100e6, 0.05);
}

fn an_interrupt_in_a_skipped_part_is_no_reading_of_the_clock(folder: &Path) {
    build(folder, "clock");
    let info = Capture::of(folder, "cap", "--machine simple --skip 350ms -- ./clock").ask("info");
    assert!((350e6..1e9).contains(&number(&info["length_ns"])), "{info}");
}

fn a_part_that_never_comes_is_warned_of_and_a_senseless_one_refused(folder: &Path) {
    let run = |name: &str, flags: &str| {
        let mut run = hmtt();
        run.current_dir(folder)
            .args(["run", "-o", name])
            .args(flags.split(' '))
            .args(["--", "true"]);
        run
    };
    for (name, flags, cause) in [
        ("a", "--only nowhere", "no region \"nowhere\" began"),
        ("b", "--skip 1h", "the program ended within"),
    ] {
        let output = run(name, flags).output().unwrap();
        assert!(
            output.status.success() && String::from_utf8_lossy(&output.stderr).contains(cause),
            "{output:?}"
        );
        assert_eq!(Capture(folder.join(name)).ask("info")["trust"]["accesses"], 0);
    }
    assert!(fails(&mut run("c", "--for 0")).contains("nothing would be traced"));
    assert!(fails(&mut run("c", "--skip soon")).contains("a time"));
    assert!(fails(&mut run("c", "--skip 1s --from-boot")).contains("cannot be used with"));
}

fn a_command_is_a_region_with_all_that_it_starts(folder: &Path) {
    let hmtt = Path::new(hmtt().get_program()).display().to_string();
    let script = format!(
        "seq 100000 | md5sum
         mkfifo go
         '{hmtt}' region load -- sh -c '(read line <go; exec sha1sum /bin/sh) &'
         '{hmtt}' region work -- sh -c 'echo >go; seq 100000 | sort -r | wc -l; sleep 0.1; exit 3'
         echo $?"
    );
    fs::write(folder.join("script"), script).unwrap();
    let part = Capture::of(folder, "part", "--llc 1M --heap off --only work -- sh script");
    let report = part.ask("report");
    assert!(
        sum(&report, "sort", "reads") > 50_000.0 && sum(&report, "md5sum", "reads") == 0.0,
        "{report}"
    );
    let inside = part.ask("report --region work");
    // The rest are the kernel's, as it clears and fills the pages of `sort`.
    assert!(sum(&inside, "sort", "reads") > sum(&report, "sort", "reads") / 2.0, "{inside}");
    // It has outlived the region in which it was started.
    assert!(sum(&report, "sha1sum", "reads") > 0.0, "{report}");
    assert_eq!(
        sum(&inside, "sha1sum", "reads")
            + sum(&part.ask("report --region load"), "sha1sum", "reads"),
        0.0
    );
    assert_eq!(part.ask("counters")["regions"]["work"]["entries"], 1);
}

fn outside_a_trace_a_region_is_only_its_command(_: &Path) {
    let region =
        |command: &[&str]| hmtt().args(["region", "work", "--"]).args(command).output().unwrap();
    let output = region(&["sh", "-c", "echo out; exit 3"]);
    assert_eq!(
        (output.status.code(), &*output.stdout, &*output.stderr),
        (Some(3), &b"out\n"[..], &b""[..])
    );
    assert_eq!(region(&["/no/such/program"]).status.code(), Some(127));
}

fn the_shim_changes_neither_misses_nor_time_unless_blind(folder: &Path) {
    build(folder, "churn");
    let trace = |name: &str, flags: &str| {
        let capture =
            Capture::of(folder, name, &format!("--machine desktop --llc 2M {flags} -- ./churn"));
        let info = capture.ask("info");
        let reads = sum(&capture.ask("report --by symbol"), "main", "reads");
        (reads, number(&info["traced"]["traced_ns"]), number(&info["trust"]["tracer"]))
    };
    let ((reads, time, _), (shim_reads, shim_time, tracer)) =
        (trace("off", "--heap off"), trace("shim", "--heap shim"));
    assert!((shim_reads - reads).abs() < 0.02 * 20480.0, "{shim_reads}, not {reads}");
    assert_near(shim_time, time, 0.5);
    // What is left is the work of the dynamic loader on the shim.
    assert!(tracer < 3000.0, "{tracer}");
    let blind =
        Capture::of(folder, "blind", "--machine desktop --llc 2M --blind -- ./churn").ask("info");
    assert!(
        number(&blind["traced"]["traced_ns"]) > 2.0 * time && blind["traced"]["has_tracer"] == true,
        "{blind}"
    );
}

fn files_are_warm_unless_cold_is_asked_for(folder: &Path) {
    let hmtt = Path::new(hmtt().get_program()).display().to_string();
    fs::write(folder.join("data"), vec![b'x'; 8 << 20]).unwrap();
    fs::write(
        folder.join("script"),
        format!("for run in first second; do '{hmtt}' region $run -- wc -l data; done"),
    )
    .unwrap();
    let ratio = |name: &str, flags: &str| {
        let capture = Capture::of(folder, name, &format!("{flags} -- sh script"));
        let [first, second] = ["first", "second"].map(|run| {
            let report = capture.ask(&format!("report --during {run}"));
            sum(&report, "", "reads") + sum(&report, "", "writes")
        });
        first / second
    };
    assert_near(ratio("warm", "--llc 1M"), 1.0, 0.1);
    assert!(ratio("cold", "--llc 1M --cold") > 1.5);
}

fn pages_that_hidden_work_takes_over_give_no_wrong_writes(folder: &Path) {
    // The frames that `sort` has dirtied go to the page cache, and are evicted as the file is read.
    fs::write(folder.join("data"), vec![b'x'; 4 << 20]).unwrap();
    fs::write(folder.join("script"), "seq 5000 | sort -r | wc -l; wc -l data").unwrap();
    for machine in ["simple", "desktop"] {
        let flags = format!("--machine {machine} --llc 1M --truth -- sh script");
        let writes = &Capture::of(folder, machine, &flags).ask("info")["accuracy"]["writes"];
        assert!(number(&writes["checked"]) > 1000.0 && writes["wrong"] == 0, "{writes}");
    }
}

fn a_long_run_shows_its_progress(folder: &Path) {
    let mut run = hmtt();
    let output = run.current_dir(folder).args(["run", "--", "sleep", "11"]).output().unwrap();
    let messages = String::from_utf8_lossy(&output.stderr);
    assert!(
        messages.contains("after 10 s: tracing at ") && messages.contains(" bus records\n"),
        "{messages}"
    );
}
