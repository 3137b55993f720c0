use std::fs;
use std::path::Path;

use hmtt_capture::{Capture, Writer};
use hmtt_protocol::event::{Body, Event, KernelEvent};
use hmtt_protocol::{BusRecord, Mark, Op, Sighting};
use hmtt_vm_abi::WINDOW;

use super::{GUEST, LARGE, PIPELINE, assert_meets_the_bar, assert_rarely_wrong, info, run, share};
use crate::support::{Case, NEWEST_KERNEL, Need, cases, compile, hmtt, json, succeeds};

pub fn cases() -> Vec<Case> {
    cases![
        sort_meets_the_bar_and_is_reported_by_mapping: [GUEST],
        the_walk_meets_the_bar_above_4_gib: [GUEST],
        a_python_dict_meets_the_bar_on_the_newest_kernel: [Need::Guest(NEWEST_KERNEL), Need::Program("python3")],
        a_pipeline_on_two_cpus_meets_the_bar: [GUEST],
        the_score_falls_with_shifted_markers_or_withheld_events: [GUEST],
        a_flawed_bus_gives_unknowns_and_no_wrong_answers: [GUEST],
    ]
}

/// Blind, as a real card is.
const TRUTH: [&str; 4] = ["--truth", "--blind", "--llc", "256K"];

fn sort_meets_the_bar_and_is_reported_by_mapping(folder: &Path) {
    let mut random = fastrand::Rng::with_seed(2);
    let mut lines: Vec<String> = (0..30_000).map(|_| format!("{:020}\n", random.u64(..))).collect();
    fs::write(folder.join("big.txt"), lines.concat()).unwrap();
    let sorted = succeeds(run(folder, &TRUTH).args(["sort", "big.txt"]));
    lines.sort();
    assert!(sorted == lines.concat());

    let capture = folder.join("cap");
    let info = info(&capture);
    assert_meets_the_bar(&info["accuracy"]);
    assert_eq!(info["trust"]["finished"], true);
    let report = json(hmtt().arg("report").arg(&capture).args(["--by", "mapping"]));
    let rows = report["rows"].as_array().unwrap();
    assert!(rows.iter().any(|row| row["name"].as_str().unwrap().contains("libc.so")), "{report}");
    let traffic = rows.iter().flat_map(|row| [&row["reads"], &row["writes"]]);
    assert_eq!(traffic.map(|n| n.as_u64().unwrap()).sum::<u64>(), info["trust"]["accesses"]);

    assert_eq!(info["accuracy"]["without_truth"], 0);
    assert_a_cut_truth_shows(&capture, info["trust"]["accesses"].as_u64().unwrap());
}

fn assert_a_cut_truth_shows(capture: &Path, accesses: u64) {
    let truth = fs::File::options().write(true).open(capture.join("truth.zst")).unwrap();
    truth.set_len(truth.metadata().unwrap().len() / 2).unwrap();
    let unscored = info(capture)["accuracy"]["without_truth"].as_u64().unwrap();
    assert!((accesses / 10..accesses * 9 / 10).contains(&unscored), "{unscored} of {accesses}");
    assert!(succeeds(hmtt().arg("info").arg(capture)).contains("Not scored"));
    truth.set_len(0).unwrap();
    assert_eq!(info(capture)["accuracy"]["without_truth"], accesses);
}

fn the_walk_meets_the_bar_above_4_gib(folder: &Path) {
    let walk = compile::<&str>(folder, "examples/walk.c", &[]);
    succeeds(run(folder, &[&TRUTH[..], &LARGE].concat()).arg(walk).args(["columns", "10000", "1"]));
    assert_meets_the_bar(&info(&folder.join("cap"))["accuracy"]);
}

fn a_python_dict_meets_the_bar_on_the_newest_kernel(folder: &Path) {
    let script = "print(len({str(n): [n] for n in range(30000)}))";
    let flags = [&TRUTH[..], &["--kernel", NEWEST_KERNEL]].concat();
    assert_eq!(succeeds(run(folder, &flags).args(["python3", "-S", "-c", script])), "30000\n");
    assert_meets_the_bar(&info(&folder.join("cap"))["accuracy"]);
}

fn a_pipeline_on_two_cpus_meets_the_bar(folder: &Path) {
    succeeds(run(folder, &[&TRUTH[..], &LARGE].concat()).args(["sh", "-c", PIPELINE, "4"]));
    let accuracy = &info(&folder.join("cap"))["accuracy"];
    assert_meets_the_bar(accuracy);
    for kind in ["shared", "reused"] {
        assert!(share(&accuracy[kind], &["right", "ambiguous"]) >= 0.999, "{accuracy}");
    }
}

/// A copy of `cap` with the same truth, and records and events changed on the way.
fn spoilt(
    folder: &Path,
    name: &str,
    change: impl Fn(&mut BusRecord),
    mut keep: impl FnMut(&Event) -> bool,
) -> serde_json::Value {
    let (original, copy) = (Capture::open(folder.join("cap")).unwrap(), folder.join(name));
    let writer = Writer::create(&copy, original.manifest().clone()).unwrap();
    let mut reader = original.reader();
    for block in 0..original.bus_blocks().len() {
        let mut records = Vec::new();
        reader.bus(block, &mut records).unwrap();
        records.iter_mut().for_each(&change);
        writer.bus().write(&records).unwrap();
    }
    for block in 0..original.event_blocks().len() {
        let mut events = Vec::new();
        reader.events(block, &mut events).unwrap();
        events.retain(&mut keep);
        writer.events().write(&events).unwrap();
    }
    writer.finish().unwrap();
    fs::copy(folder.join("cap/truth.zst"), copy.join("truth.zst")).unwrap();
    info(&copy)["accuracy"].take()
}

fn the_score_falls_with_shifted_markers_or_withheld_events(folder: &Path) {
    succeeds(run(folder, &TRUTH).args(["sh", "-c", PIPELINE, "3"]));
    assert_meets_the_bar(&spoilt(folder, "same", |_| {}, |_| true));

    let shift = |record: &mut BusRecord| {
        if let Some(Sighting::Marker { stream, slot }) = WINDOW.sight(record.address()) {
            let later = WINDOW.address(Mark { stream, sequence: u64::from(slot) + 40 });
            *record = BusRecord::new(record.cycle, later, Op::Read);
        }
    };
    let shifted = spoilt(folder, "shifted", shift, |_| true);
    assert!(share(&shifted, &["right"]) < 0.99, "{shifted}");

    let mut random = fastrand::Rng::with_seed(3);
    let is_map = |event: &Event| matches!(event.body, Body::Kernel(KernelEvent::Map { .. }));
    let withheld = spoilt(folder, "withheld", |_| {}, |event| !is_map(event) || random.bool());
    assert!(share(&withheld, &["right"]) < 0.9, "{withheld}");
}

fn a_flawed_bus_gives_unknowns_and_no_wrong_answers(folder: &Path) {
    let flags = [&TRUTH[..], &["--flaws", "reorder,prefetch,drop,outage,channel"]].concat();
    succeeds(run(folder, &flags).args(["sh", "-c", PIPELINE, "6"]));
    let info = info(&folder.join("cap"));
    assert_rarely_wrong(&info["accuracy"]);
    assert!(share(&info["accuracy"], &["right"]) > 0.8, "{info}");
    assert!(info["trust"]["lost_records"].as_u64().unwrap() > 1024, "{info}");
}
