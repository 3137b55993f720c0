//! `report`, `info`, `who` and `events`, on captures whose answers are known by construction.

mod classic_tags;
mod released;
mod shared_flags;

use std::path::Path;
use std::process::{Command, Stdio};

use hmtt_annotate::Key;
use hmtt_annotate::synthetic::Synthetic;
use hmtt_protocol::event::ProgramEvent;
use serde_json::{Value, json};

use crate::exports::scene;
use crate::support::{Case, cases, fails, hmtt, json, succeeds};

pub fn cases() -> Vec<Case> {
    let mut cases = cases![
        a_report_has_the_documented_fields,
        the_rows_add_up_by_every_key_and_for_any_number_of_threads,
        filters_select_by_process_region_and_time,
        a_region_says_what_it_left_out_and_the_footer_what_is_unsure,
        a_site_or_an_object_selects_its_accesses_events_and_owners,
        who_names_the_owner_and_the_object,
        events_are_json_lines_with_hex_addresses,
        a_name_cannot_move_the_cursor,
        bad_input_names_what_would_do,
        a_closed_pipe_ends_a_command_quietly,
    ];
    cases.extend(released::cases());
    cases.extend(classic_tags::cases());
    cases.extend(shared_flags::cases());
    cases
}

fn ask(question: &str, capture: &Path, flags: &[&str]) -> Command {
    let mut command = hmtt();
    command.arg(question).arg(capture).args(flags);
    command
}

fn a_report_has_the_documented_fields(folder: &Path) {
    let (capture, _) = scene::small(folder);
    let report = json(&mut ask("report", &capture, &[]));
    let sort = json!({"name": "sort", "pid": 100, "reads": 2, "writes": 1, "cgroup": null,
        "used": null, "fetches_per_line": null, "stall_ns": null});
    assert_eq!(report["rows"][0], sort);
    let kernel = report["rows"].as_array().unwrap().iter().find(|row| row["pid"].is_null());
    assert_eq!(kernel.unwrap()["reads"], 1);
    let trust = json!({"accesses": 5, "attributed": 4, "ambiguous": 0, "kernel": 1, "tracer": 0,
        "unknown": 0, "lost_events": 0, "lost_records": 0, "finished": true});
    for (field, value) in trust.as_object().unwrap() {
        assert_eq!(&report["trust"][field], value, "{field}");
    }
    assert_eq!(json(&mut ask("info", &capture, &[]))["trust"], report["trust"]);
}

fn traffic(report: &Value) -> u64 {
    let rows = report["rows"].as_array().unwrap().iter();
    rows.flat_map(|row| [&row["reads"], &row["writes"]]).map(|n| n.as_u64().unwrap()).sum()
}

fn the_rows_add_up_by_every_key_and_for_any_number_of_threads(folder: &Path) {
    let capture = scene::busy(folder, 200);
    for key in Key::ALL.into_iter().filter(|key| !key.needs_code()).map(Key::name) {
        let [one, three] = ["1", "3"].map(|threads| {
            json(&mut ask("report", &capture, &["--by", key, "--threads", threads]))
        });
        assert_eq!(one, three, "{key}");
        assert_eq!(traffic(&one), 200_000, "{key}");
    }
}

fn filters_select_by_process_region_and_time(folder: &Path) {
    let (capture, cycles) = scene::small(folder);
    let count = |flags: &[&str]| traffic(&json(&mut ask("report", &capture, flags)));
    assert_eq!(count(&["--pid", "200"]), 1);
    assert_eq!(count(&["--region", "merge"]), 2);
    let start = json(&mut ask("info", &capture, &[]))["length_ns"].as_u64().unwrap();
    let middle = format!("{}ns", start / 2);
    assert_eq!(count(&["--to", &middle]) + count(&["--from", &middle]), cycles.len() as u64);
    assert_eq!(count(&["--to", "1ns"]), 0);
}

fn a_region_says_what_it_left_out_and_the_footer_what_is_unsure(folder: &Path) {
    let mut machine = Synthetic::new(2);
    let task = machine.process(10, "triad");
    machine.map(task, 0x1000, 0x10_0000, 4096);
    machine.run(1, task.thread(11));
    machine.begin_region(task, "triad");
    machine.program(task.thread(11), ProgramEvent::Tag { value: 1 });
    (0..3).for_each(|line| machine.read(0x10_0000 + 64 * line));
    machine.write(0x10_0000);
    machine.end_region(task);
    let capture = folder.join("capture");
    machine.save(&capture).unwrap();

    let table = succeeds(&mut ask("report", &capture, &["--region", "triad"]));
    assert!(table.contains("left out 3 other reads and 1 writes, which --during keeps"), "{table}");
    let said = ask("events", &capture, &["--region", "triad"]).output().unwrap().stderr;
    assert!(String::from_utf8_lossy(&said).contains("left out 1 other events"), "{said:?}");
    for (key, share) in [("thread", "75.00%"), ("process", "0.00%")] {
        let table = succeeds(&mut ask("report", &capture, &["--during", "triad", "--by", key]));
        assert!(table.contains(&format!("Unsure by {key}: {share}")), "{table}");
    }
}

fn a_site_or_an_object_selects_its_accesses_events_and_owners(folder: &Path) {
    let mut machine = Synthetic::new(1);
    let task = machine.process(10, "shop");
    machine.map(task, 0x1000, 0x10_0000, 4096);
    for (function, offset, reads) in [("make_cart", 0, 1), ("make_stock", 0x800, 2)] {
        let stack = machine.stack(&[function]);
        machine.alloc(task, 0x1000 + offset, 128, stack);
        (0..reads).for_each(|line| machine.read(0x10_0000 + offset + 64 * line));
    }
    let (capture, end) = (folder.join("capture"), format!("--at={}ns", machine.cycle));
    machine.save(&capture).unwrap();

    for filter in ["--site=stock", "--object=at 0x1800"] {
        for question in ["report", "info"] {
            assert_eq!(json(&mut ask(question, &capture, &[filter]))["trust"]["accesses"], 2);
        }
        let event: Value =
            serde_json::from_str(&succeeds(&mut ask("events", &capture, &[filter]))).unwrap();
        assert_eq!([&event["kind"], &event["vaddr"]], ["alloc", "0x1800"]);
        for (address, owners) in [("0x100000", 0), ("0x100800", 1)] {
            let answer = json(&mut ask("who", &capture, &[address, &end, filter]));
            assert_eq!(answer["owners"].as_array().unwrap().len(), owners, "{filter}: {answer}");
        }
    }
}

fn who_names_the_owner_and_the_object(folder: &Path) {
    let (capture, _) = scene::small(folder);
    let owner = &json(&mut ask("who", &capture, &["0X100040"]))["owners"][0];
    assert_eq!((&owner["pid"], &owner["vaddr"]), (&json!(100), &json!("0x7f0000000040")));
    let late = format!(
        "{}ns",
        json(&mut ask("info", &capture, &[]))["length_ns"].as_u64().unwrap() / 4 * 3
    );
    let answer = json(&mut ask("who", &capture, &["0x100040", "--at", &late]));
    assert!(answer["owners"][0]["object"].as_str().unwrap().contains("grow"), "{answer}");
    assert_eq!(json(&mut ask("who", &capture, &["0x300000"]))["owners"], json!([]));
}

fn events_are_json_lines_with_hex_addresses(folder: &Path) {
    let (capture, _) = scene::small(folder);
    let lines = succeeds(&mut ask("events", &capture, &[]));
    let events: Vec<Value> =
        lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let first = |kind: &str| events.iter().find(|event| event["kind"] == kind).unwrap();
    let (map, alloc) = (first("map"), first("alloc"));
    let fields = ["pid", "vaddr", "paddr", "size"].map(|field| map[field].clone());
    assert_eq!(json!(fields), json!([100, "0x7f0000000000", "0x100000", 8192]));
    assert_eq!(json!([alloc["size"], alloc["tid"]]), json!([4096, 100]));
    assert!(alloc["site"].as_str().unwrap().contains("grow.c:1"), "{alloc}");
    assert!(map["time_ns"].as_u64() < alloc["time_ns"].as_u64());
}

fn a_name_cannot_move_the_cursor(folder: &Path) {
    let table = succeeds(&mut ask("report", &scene::small(folder).0, &[]));
    assert!(table.contains(r#"=SUM(1,2) "x"\ny"#), "{table}");
}

fn bad_input_names_what_would_do(folder: &Path) {
    let (capture, _) = scene::small(folder);
    assert!(fails(&mut ask("report", &capture, &["--by", "colour"])).contains("mapping, object"));
    assert!(fails(&mut ask("report", &capture, &["--region", "sort"])).contains("merge"));
    assert!(fails(&mut ask("report", &folder.join("absent"), &[])).contains("absent"));
}

fn a_closed_pipe_ends_a_command_quietly(folder: &Path) {
    let capture = scene::busy(folder, 10);
    for question in ["report", "findings", "info", "events"] {
        let (_, writer) = std::io::pipe().unwrap();
        let mut command = ask(question, &capture, &[]);
        command.env("HMTT_LOG", "warn");
        let output = command.stdout(writer).stderr(Stdio::piped()).output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{question}: {output:?}");
    }
}
