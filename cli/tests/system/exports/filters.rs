//! What the filters and a paused card leave in an export.

use std::path::Path;

use hmtt_annotate::synthetic::Synthetic;
use hmtt_protocol::event::{CardRequest, ProgramEvent};
use serde_json::json;

use super::{export, read_with, scene};
use crate::files::{assert_says, shell};
use crate::support::{Case, Need, cases, succeeds};

pub fn cases() -> Vec<Case> {
    cases![
        filters_choose_the_rows,
        region_says_what_it_left_out_and_during_keeps_that,
        perfetto_keeps_the_chosen_processes_tracks: [Need::PythonModule("perfetto")],
        perfetto_leaves_a_pause_out_of_its_rates: [Need::PythonModule("perfetto")],
    ]
}

fn filters_choose_the_rows(folder: &Path) {
    let (capture, [_, b, _, d, _]) = scene::small(folder);
    let rows = |filter: &[&str]| {
        succeeds(export(&capture, "csv").args(["--columns", "op,paddr"]).args(filter))
    };
    assert_eq!(rows(&["--pid", "200"]), "op,paddr\nR,0x120000fc0\n");
    assert_eq!(rows(&["--region", "merge"]), "op,paddr\nR,0x100040\nR,0x100080\n");
    assert_eq!(rows(&["--process", "sort"]), rows(&["--pid", "100"]));
    assert_eq!(rows(&["--site", "grow.c"]), "op,paddr\nR,0x100040\nR,0x100080\nW,0x100040\n");
    assert_eq!(rows(&["--object", "4096 bytes"]), rows(&["--site", "grow.c"]));
    let window = rows(&["--from", &format!("{b}ns"), "--to", &format!("{d}ns")]);
    assert_eq!(window, "op,paddr\nR,0x100080\nW,0x100040\n");
}

fn region_says_what_it_left_out_and_during_keeps_that(folder: &Path) {
    scene::eventful(folder);
    for format in ["csv", "parquet", "perfetto", "pprof", "ramulator", "classic"] {
        let said = |filter: &str| {
            let script = format!("hmtt export capture --format {format} {filter} 2>&1");
            succeeds(&mut shell(folder, &script))
        };
        let region = said("-o region --region request");
        assert_says(&region, "exported 300 accesses");
        assert_says(&region, "it left out 100 writes, which --during keeps");
        let during = said("-o during --during request");
        assert!(
            during.contains("exported 400 accesses") && !during.contains("left out"),
            "{during}"
        );
    }
}

fn perfetto_keeps_the_chosen_processes_tracks(folder: &Path) {
    let mut export = export(&scene::eventful(folder), "perfetto");
    export.args(["--process", "client"]);
    let timeline = read_with("read_perfetto.py", &mut export, &folder.join("timeline"));
    let slices = timeline["slices"].to_string();
    assert!(slices.contains("request") && !slices.contains("mutex"), "{slices}");
    assert_eq!(timeline["bytes"]["client/DRAM reads"], 300 * 64);
}

fn perfetto_leaves_a_pause_out_of_its_rates(folder: &Path) {
    let mut machine = Synthetic::default();
    let task = machine.process(10, "pauser");
    (0..100).for_each(|_| machine.read(0x10_0000));
    let start = machine.cycle + Synthetic::QUIET;
    machine.program(task, ProgramEvent::Card(CardRequest::Pause));
    machine.wait(500_000 - 2 * Synthetic::QUIET);
    machine.program(task, ProgramEvent::Card(CardRequest::Start));
    (0..50).for_each(|_| machine.read(0x10_0000));
    machine.save(&folder.join("capture")).unwrap();
    let mut export = export(&folder.join("capture"), "perfetto");
    let timeline = read_with("read_perfetto.py", export.arg("--interval=1s"), &folder.join("out"));
    assert_eq!(timeline["slices"], json!([["Memory bus/Card", "paused", 500_000]]));
    // The curve is at zero from its second point to its third, and still holds every read.
    let times = timeline["times"]["Memory bus/DRAM reads"].as_array().unwrap();
    assert_eq!(times[..3], [0, start + 1, start + 500_000]);
    assert_eq!(timeline["bytes"]["Memory bus/DRAM reads"], 150 * 64);
    let said = succeeds(&mut shell(folder, "hmtt export capture --format dramsim3 -o out 2>&1"));
    assert_says(&said, "the card was paused for 500.000µs");
}
