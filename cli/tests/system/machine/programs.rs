//! Traffic that theory predicts, and times that follow from the machine's figures.

use std::fs;
use std::path::Path;

use serde_json::Value;

use super::{Capture, GUEST, build};
use crate::support::{Case, Need, cases, hmtt, succeeds};

pub fn cases() -> Vec<Case> {
    cases![
        streams_are_prefetched_hit_open_rows_and_match_theory: [GUEST, Need::Seconds(40)],
        flushes_and_software_prefetches_do_what_they_do_on_hardware: [GUEST],
        random_updates_miss_the_tlb_whether_or_not_walks_reach_the_bus: [GUEST, Need::Seconds(60)],
        a_chase_loses_more_time_than_a_stream_and_belongs_in_the_fast_tier: [GUEST],
        two_cpus_run_side_by_side_on_one_time_axis: [GUEST, Need::Seconds(60)],
        short_processes_on_two_cpus_are_rarely_wrong_when_blind: [GUEST, Need::Seconds(60)],
        two_deterministic_runs_give_one_modelled_trace: [GUEST, Need::Seconds(90)],
    ]
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is no number"))
}

fn row<'a>(table: &'a Value, column: &str, name: &str) -> &'a Value {
    let is_it = |row: &&Value| row[column].as_str().unwrap().starts_with(name);
    table.as_array().unwrap().iter().find(is_it).unwrap_or_else(|| panic!("no {name} in {table}"))
}

#[track_caller]
fn assert_near(found: f64, expected: f64, share: f64, what: &str) {
    assert!((found - expected).abs() <= share * expected + 50.0, "{what}: {found}, not {expected}");
}

impl Capture {
    /// The program's reads and writes while it is in the region.
    fn traffic(&self, program: &str, region: &str) -> [f64; 2] {
        let report = self.ask(&format!("report --during {region}"));
        ["reads", "writes"].map(|it| number(&row(&report["rows"], "name", program)[it]))
    }

    fn time_ns(&self, region: &str) -> f64 {
        number(&self.ask("counters")["regions"][region]["time_ns"])
    }

    fn assert_rarely_wrong(&self) {
        let info = self.ask("info");
        for counts in [&info["accuracy"], &info["accuracy"]["writes"]] {
            let share = |name: &str| number(&counts[name]) / number(&counts["checked"]);
            assert!(
                share("wrong") <= 0.0001 && share("right") + share("ambiguous") >= 0.999,
                "{info}"
            );
        }
        assert!(
            number(&info["trust"]["lost_markers"]) <= 0.001 * number(&info["trust"]["markers"]),
            "{info}"
        );
    }
}

fn streams_are_prefetched_hit_open_rows_and_match_theory(folder: &Path) {
    const LINES: f64 = 250_000.0;
    build(folder, "stream");
    let capture = Capture::of(folder, "cap", "--request-log requests -- ./stream 1");
    for (region, arrays) in [("scale", 2.0), ("add", 3.0), ("triad", 3.0), ("triad-nt", 2.0)] {
        assert_near(capture.traffic("stream", region)[0], arrays * LINES, 0.02, region);
    }
    assert_near(capture.traffic("stream", "add")[1], LINES, 0.2, "writes");
    // The kernel's clearing of the three arrays would read as many lines again.
    assert!(capture.traffic("stream", "init")[0] < LINES);

    let rows = capture.ask("analyze rows --during triad");
    assert!(number(&rows["hits"]) > 0.9 * 4.0 * LINES, "{}", rows["hits"]);
    // One channel moves a line in 2.52 ns at best.
    let pace = capture.time_ns("triad") / (4.0 * LINES);
    assert!((2.52..4.5).contains(&pace), "{pace}");

    let kinds = capture.text("export --format csv --region triad --columns kind,line");
    let is_prefetch = |line: &&str| line.starts_with("prefetch,main (stream.c:");
    assert!(kinds.lines().filter(is_prefetch).count() as f64 > 0.9 * 3.0 * LINES);
    let requests = fs::read_to_string(folder.join("requests")).unwrap();
    assert_eq!(capture.ask("info")["trust"]["accesses"], requests.lines().count());
}

fn flushes_and_software_prefetches_do_what_they_do_on_hardware(folder: &Path) {
    build(folder, "flush");
    let capture = Capture::of(folder, "cap", "-- ./flush");
    for (region, expected) in [
        ("hammer", [200_000.0, 0.0]),
        ("persist", [100_000.0, 100_000.0]),
        ("clean", [0.0, 100_000.0]),
        ("computed", [100_000.0, 0.0]),
        ("global", [100_000.0, 0.0]),
        ("prefetched", [4096.0, 0.0]),
    ] {
        let found = capture.traffic("flush", region);
        found
            .into_iter()
            .zip(expected)
            .for_each(|(found, count)| assert_near(found, count, 0.02, region));
    }
    let regions = capture.ask("report --by region");
    assert!(number(&row(&regions["rows"], "name", "prefetched")["used"]) < 0.01, "{regions}");
    assert!(!capture.text("info").contains("not modelled"));
}

fn random_updates_miss_the_tlb_whether_or_not_walks_reach_the_bus(folder: &Path) {
    build(folder, "updates");
    for (name, flags, on_bus) in [("cached", "", 0.0..0.05), ("uncached", "--tlb ", 1.0..1.001)] {
        let capture = Capture::of(folder, name, &format!("{flags}-- ./updates small"));
        let [reads, writes] = capture.traffic("updates", "gups");
        assert_near(reads, 1e6 * 31.0 / 32.0, 0.02, name);
        // Fewer by what was clean in the cache as the region began.
        assert_near(writes, reads, 0.06, name);
        let tlb = capture.ask("analyze tlb --by site --region gups");
        assert_near(
            number(&row(&tlb["rows"], "name", "main (updates.c:")["walks"]),
            977_000.0,
            0.02,
            name,
        );
        let share = number(&tlb["walks_on_bus"]) / number(&tlb["walks"]);
        assert!(on_bus.contains(&share), "{name}: {share}");
    }
}

fn a_chase_loses_more_time_than_a_stream_and_belongs_in_the_fast_tier(folder: &Path) {
    const COUNT: f64 = (1 << 18) as f64;
    build(folder, "chase");
    let capture = Capture::of(folder, "cap", "--truth -- ./chase");
    capture.assert_rarely_wrong();
    let (chase, stream) = (capture.time_ns("chase"), capture.time_ns("stream"));
    assert_near(chase, COUNT * 75.0, 0.15, "a latency for each load");
    assert!(chase > 10.0 * stream, "{chase} against {stream}");
    let regions = capture.ask("report --by region");
    assert_near(number(&row(&regions["rows"], "name", "chase")["stall_ns"]), chase, 0.03, "stall");

    assert_eq!(capture.ask("report --by object")["rows"][0]["name"], "array");
    assert_eq!(capture.ask("report --by object --sort stall")["rows"][0]["name"], "list");
    assert!(capture.text("report --by object").contains("list caused the most"));
    let mut compare = hmtt();
    compare.arg("compare").arg(&capture.0).arg("--with").arg(&capture.0);
    assert!(succeeds(compare.args(["--metric", "stall", "--by", "object"])).contains("list"));

    let placement = capture.ask("analyze placement --by object --fast 16M");
    let best = &placement["fast_objects"][0];
    assert!(
        best["object"].as_str().unwrap().starts_with("list") && number(&best["placed"]) > 0.8,
        "{best}"
    );
    assert_near(number(&best["footprint"]), COUNT * 64.0, 0.01, "footprint");
    assert!(capture.text("analyze placement --fast 1G").contains("All of it fits"));
}

fn two_cpus_run_side_by_side_on_one_time_axis(folder: &Path) {
    build(folder, "compute");
    let one = Capture::of(folder, "one", "-- ./compute");
    let two = Capture::of(folder, "two", "--cpus 2 --memory 6G -- ./compute");
    // A multiplication and an addition take four cycles, at 3.5 GHz.
    assert_near(one.time_ns("compute"), 2.0 * 15e6 * 4.0 / 3.5, 0.2, "one CPU");
    let (time, ratio) = (two.time_ns("compute"), two.time_ns("compute") / one.time_ns("compute"));
    assert!(ratio <= 0.6, "{ratio}");

    let events = two.text("events");
    let events =
        Vec::from_iter(events.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()));
    let time_of =
        |kind: &str| number(&events.iter().find(|it| it["kind"] == kind).unwrap()["time_ns"]);
    assert_near(time_of("region_end") - time_of("region_begin"), time, 0.001, "events");
    let waits = events.iter().filter(|it| it["kind"] == "lock").map(|it| number(&it["wait_ns"]));
    assert_near(waits.fold(0.0, f64::max), time, 0.1, "the wait for the lock");
}

fn short_processes_on_two_cpus_are_rarely_wrong_when_blind(folder: &Path) {
    fs::write(
        folder.join("job"),
        "for n in 1 2 3; do seq $n 4000 | sort -r | tr 1 2 | md5sum; done",
    )
    .unwrap();
    let flags = "--machine desktop --llc 512K --truth --blind --cpus 2 --memory 6G";
    let capture = Capture::of(folder, "cap", &format!("{flags} -- sh job"));
    capture.assert_rarely_wrong();
    assert_eq!(capture.ask("report")["rows"][0]["stall_ns"], Value::Null);
}

fn two_deterministic_runs_give_one_modelled_trace(folder: &Path) {
    Capture::of(folder, "cap", "--deterministic --repeat 2 -- ls /usr");
    let [first, second] = ["cap/run-001", "cap/run-002"].map(|run| {
        let capture = Capture(folder.join(run));
        capture.text("export --format csv --columns cycle,op,paddr,pid,stall")
            + &capture.text("events")
    });
    assert!(first.lines().count() > 10_000 && first == second);
}
