//! What is known stays known, when something else is in doubt.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::{GUEST, assert_rarely_wrong, info, run};
use crate::support::{Case, cases, compile, hmtt, json, succeeds};

pub fn cases() -> Vec<Case> {
    cases![
        writes_after_mremap_keep_their_process_and_have_both_addresses: [GUEST],
        lost_records_of_one_process_leave_another_known: [GUEST],
    ]
}

fn trace(folder: &Path, file: &str, llc: &str) -> PathBuf {
    let program = compile::<&str>(folder, &format!("cli/tests/system/virtual_card/{file}"), &[]);
    succeeds(run(folder, &["--truth", "--blind", "--heap", "off", "--llc", llc]).arg(program));
    folder.join("cap")
}

fn events(capture: &Path, kind: &str) -> Vec<Value> {
    let (all, wanted) =
        (succeeds(hmtt().arg("events").arg(capture)), format!(r#""kind":"{kind}""#));
    let lines = all.lines().filter(|line| line.contains(&wanted));
    lines.map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn count(report: &Value, process: &str, column: &str) -> u64 {
    let rows = report["rows"].as_array().unwrap().iter().filter(|row| row["name"] == process);
    rows.map(|row| row[column].as_u64().unwrap()).sum()
}

fn writes_after_mremap_keep_their_process_and_have_both_addresses(folder: &Path) {
    let capture = trace(folder, "moved.c", "1M");
    let accuracy = &info(&capture)["accuracy"];
    assert_rarely_wrong(accuracy);
    let report = json(hmtt().arg("report").arg(&capture));
    let (moves, size) = (20, 512 << 10);
    assert!(count(&report, "moved", "writes") >= moves * size / 64, "{report}");
    assert!(report["trust"]["ambiguous"].as_u64().unwrap() < size / 64, "{report}");

    let [old, new] = [9, 10].map(|step| format!("{:#x}", (1 << 32) + step * size));
    let maps = events(&capture, "map");
    let map = maps.iter().find(|map| map["vaddr"] == *new).unwrap();
    let time = format!("{}ns", map["time_ns"].as_u64().unwrap() + 1_000_000);
    let paddr = map["paddr"].as_str().unwrap();
    let who = json(hmtt().arg("who").arg(&capture).args([paddr, "--at", &time]));
    let owners = who["owners"].as_array().unwrap().iter();
    let owners = owners.map(|it| (it["vaddr"].as_str().unwrap(), it["former"].as_bool().unwrap()));
    assert_eq!(owners.collect::<Vec<_>>(), [(&*new, false), (&*old, true)], "{who}");
}

fn lost_records_of_one_process_leave_another_known(folder: &Path) {
    let capture = trace(folder, "flood.c", "256K");
    assert_rarely_wrong(&info(&capture)["accuracy"]);
    let report = json(hmtt().arg("report").arg(&capture));
    let (passes, lines) = (20, (1 << 20) / 64);
    assert!(report["trust"]["lost_events"].as_u64().unwrap() > 100, "{report}");
    assert!(count(&report, "bystander", "reads") >= passes * lines, "{report}");
    // Its own reads are unknown until its snapshot, and it makes half as many after that.
    let own = count(&report, "flood", "reads");
    assert!((passes / 2 * lines..(passes + passes / 2) * lines).contains(&own), "{report}");
    assert!(report["trust"]["unknown"].as_u64().unwrap() >= passes * lines, "{report}");
}
