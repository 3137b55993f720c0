//! Traffic by container or service.

use std::path::Path;

use serde_json::Value;

use super::{GUEST, run};
use crate::support::{Case, cases, compile, hmtt, json, succeeds};

const LINES: u64 = (2 << 20) / 64;
const ARRAY: &str = "0x100000000";
/// A name may have any character but a slash and a newline.
const BATCH: &str = "/batch, \"é\" \x1b[31m";

pub fn cases() -> Vec<Case> {
    cases![traffic_is_split_by_cgroup_and_follows_a_move: [GUEST]]
}

fn row<'a>(rows: &'a Value, name: &str) -> &'a Value {
    let found = rows.as_array().unwrap().iter().find(|row| row["name"] == name);
    found.unwrap_or_else(|| panic!("no row {name:?} in {rows}"))
}

fn traffic_is_split_by_cgroup_and_follows_a_move(folder: &Path) {
    let program = compile::<&str>(folder, "cli/tests/system/virtual_card/services.c", &[]);
    succeeds(run(folder, &["--heap", "off", "--llc", "256K"]).arg(program).arg(BATCH));
    let ask = |words: &[&str]| {
        let mut command = hmtt();
        command.current_dir(folder).args(words);
        command
    };

    // Each pass misses every line. The kernel's zeroing of an array reads it once more.
    let report = json(&mut ask(&["report", "cap", "--by", "cgroup"]));
    let reads = |name| row(&report["rows"], name)["reads"].as_u64().unwrap();
    for (name, passes) in [("/web", 1 + 3 + 1 + 5), (BATCH, 13)] {
        assert!(reads(name).abs_diff(passes * LINES) < LINES / 4, "{name}: {report}");
    }
    let table = succeeds(&mut ask(&["report", "cap", "--by", "cgroup"]));
    assert!(table.contains("/batch, \"é\"") && !table.contains('\x1b'), "{table}");
    let phases = json(&mut ask(&["analyze", "phases", "cap", "--by", "cgroup"]));
    assert_eq!(row(&phases["rows"], "/web")["reads"], reads("/web"));
    let compared = succeeds(&mut ask(&["compare", "cap", "--with", "cap", "--by", "cgroup"]));
    assert!(compared.contains("/web"), "{compared}");

    let processes = json(&mut ask(&["report", "cap"]));
    let services = processes["rows"].as_array().unwrap().iter();
    let services: Vec<&Value> = services.filter(|row| row["name"] == "services").collect();
    assert_eq!([&services[0]["cgroup"], &services[1]["cgroup"]], [BATCH, "/web"], "{processes}");

    let pid = services[0]["pid"].to_string();
    let events = succeeds(&mut ask(&["events", "cap", "--pid", &pid]));
    let events: Vec<Value> = events.lines().map(|it| serde_json::from_str(it).unwrap()).collect();
    let map = events.iter().find(|it| it["kind"] == "map" && it["vaddr"] == ARRAY).unwrap();
    let moved = events.iter().find(|it| it["kind"] == "cgroup" && it["path"] == BATCH).unwrap();
    let later = format!("{}ns", moved["time_ns"].as_u64().unwrap() + 100_000);
    let who = ["who", "cap", map["paddr"].as_str().unwrap(), "--pid", &pid];
    let history = json(&mut ask(&who));
    assert_eq!(history["owners"].as_array().unwrap().last().unwrap()["cgroup"], "/web");
    assert_eq!(json(ask(&who).args(["--at", &later]))["owners"][0]["cgroup"], BATCH);
}
