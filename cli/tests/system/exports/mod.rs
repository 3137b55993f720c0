//! `hmtt export`, checked by the tools that its files are for.

mod bad_input;
mod columns;
mod filters;
mod flags;
pub mod scene;

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::{Case, HMTT, Need, cases, hmtt, json, source, succeeds};
use scene::AWKWARD_NAME;

const CLASSIC_COLUMNS: [&str; 2] = ["--columns", "cycle,op,paddr,pid,vaddr"];

pub fn cases() -> Vec<Case> {
    let mut cases = cases![
        csv_has_a_header_and_a_row_an_access,
        csv_keeps_names_as_text: [Need::Program("python3")],
        duckdb_reads_parquet_with_names_beside_ids: [Need::PythonModule("duckdb")],
        simulator_traces_have_each_simulators_syntax,
        classic_files_read_back_the_same,
        perfetto_shows_bandwidth_regions_waits_dma_and_arrows: [Need::PythonModule("perfetto")],
        perfetto_cuts_slices_at_the_ends_of_a_window: [Need::PythonModule("perfetto")],
        parquet_equals_csv_across_row_groups: [Need::PythonModule("duckdb")],
        pprof_shows_traffic_by_allocation_stack: [Need::Program("go")],
        shards_together_equal_the_whole,
        spark_equals_the_report: [Need::PythonModule("pyspark"), Need::Program("java"), Need::Seconds(60)],
    ];
    cases.extend(
        [bad_input::cases(), columns::cases(), filters::cases(), flags::cases()]
            .into_iter()
            .flatten(),
    );
    cases
}

fn export(capture: &Path, format: &str) -> Command {
    let mut command = hmtt();
    command.arg("export").arg(capture).args(["--format", format]);
    command
}

/// Exports to `file`, and has one of this folder's scripts read it.
fn read_with(script: &str, export: &mut Command, file: &Path) -> Value {
    succeeds(export.arg("-o").arg(file));
    let script = source("cli/tests/system/exports").join(script);
    serde_json::from_str(&succeeds(Command::new("python3").arg(script).arg(file))).unwrap()
}

fn csv_has_a_header_and_a_row_an_access(folder: &Path) {
    let (capture, [a, b, c, d, e]) = scene::small(folder);
    assert_eq!(
        succeeds(export(&capture, "csv").args(CLASSIC_COLUMNS)),
        format!(
            "cycle,op,paddr,pid,vaddr\n\
             {a},R,0x100040,100,0x7f0000000040\n\
             {b},R,0x100080,100,0x7f0000000080\n\
             {c},W,0x100040,100,0x7f0000000040\n\
             {d},R,0x120000fc0,200,0x5fc0\n\
             {e},R,0x300000,,\n"
        )
    );
    let typed_loosely = succeeds(export(&capture, "CSV").args(["--columns", " PID ,"]));
    assert_eq!(typed_loosely, "pid\n100\n100\n100\n200\n\"\"\n");
}

fn csv_keeps_names_as_text(folder: &Path) {
    let (capture, _) = scene::small(folder);
    let table = read_with("read_table.py", &mut export(&capture, "csv"), &folder.join("all.csv"));
    assert_eq!(table["rows"].as_array().unwrap().len(), 5);
    assert_eq!(table["rows"][0]["object"], "grow (grow.c:1), 4096 bytes at 0x7f0000000000");
    assert_eq!(table["rows"][3]["process"], format!("'{AWKWARD_NAME}"));
}

fn duckdb_reads_parquet_with_names_beside_ids(folder: &Path) {
    let (capture, [cycle, ..]) = scene::small(folder);
    let table =
        read_with("read_table.py", &mut export(&capture, "parquet"), &folder.join("all.parquet"));
    let first = json!({
        "cycle": cycle, "time_ns": cycle, "op": "R", "paddr": 0x10_0040,
        "class": "attributed", "source": "cpu",
        "process_id": 0, "pid": 100, "process": "sort", "tid": 100, "thread": "sort",
        "vaddr": 0x7f00_0000_0040_u64, "mapping": "[heap]",
        "object_id": 0, "object": "grow (grow.c:1), 4096 bytes at 0x7f0000000000",
        "site_id": 0, "site": "grow (grow.c:1)", "region": "merge", "function": null, "unsure": null,
        "line": null, "symbol": null, "field": null,
    });
    assert_eq!(table["rows"][0], first);
    assert_eq!(table["rows"][3]["process"], AWKWARD_NAME);
    assert_eq!(table["rows"][4]["pid"], Value::Null);
    assert_eq!(table["types"], json!(["BIGINT", "VARCHAR"]));
    assert_eq!(table["trust"], json(hmtt().arg("report").arg(&capture))["trust"]);
}

fn simulator_traces_have_each_simulators_syntax(folder: &Path) {
    let (capture, [a, b, c, ..]) = scene::small(folder);
    let trace = |format, more: &[&str]| {
        succeeds(export(&capture, format).args(["--pid", "100"]).args(more))
    };
    let dramsim3 =
        |[a, b, c]: [u64; 3]| format!("0x100040 READ {a}\n0x100080 READ {b}\n0x100040 WRITE {c}\n");
    assert_eq!(trace("dramsim3", &[]), dramsim3([a, b, c]));
    let rebased = trace("dramsim3", &["--tck", "0.5ns", "--from", &format!("{a}ns")]);
    assert_eq!(rebased, dramsim3([a, b, c].map(|cycle| 2 * (cycle - a))));
    assert_eq!(trace("ramulator", &[]), "0x100040 R\n0x100080 R\n0x100040 W\n");
    assert_eq!(trace("ramulator2", &[]), "LD 0x100040\nLD 0x100080\nST 0x100040\n");
}

fn classic_files_read_back_the_same(folder: &Path) {
    let capture = scene::busy(folder, 10);
    for (name, filter) in [("whole", &[][..]), ("part", &["--from", "100us", "--pid", "100,300"])] {
        succeeds(export(&capture, "classic").args(filter).arg("-o").arg(folder.join(name)));
        let original = succeeds(export(&capture, "csv").args(filter).args(CLASSIC_COLUMNS));
        let trace = folder.join(name).with_extension("trace");
        assert!(original.lines().count() > 1000);
        assert!(
            succeeds(export(&trace, "csv").args(CLASSIC_COLUMNS)) == original,
            "{name} differs"
        );
    }
}

fn perfetto_shows_bandwidth_regions_waits_dma_and_arrows(folder: &Path) {
    let mut export = export(&scene::eventful(folder), "perfetto");
    let timeline = read_with("read_perfetto.py", &mut export, &folder.join("timeline.pftrace"));
    let slices = json!([
        ["client/100", "request", 60_000],
        ["server/200/Lock waits", "mutex 0x2000", 1500],
        ["Memory bus/DMA nvme0", "from device", 4000],
        ["Memory bus/DMA nvme0", "from device", 4000],
    ]);
    assert_eq!(timeline["slices"], slices);
    assert_eq!(timeline["arrows"], json!([["client/100", "server/200"]]));
    let bytes = json!({
        "Memory bus/DRAM reads": 300 * 64, "Memory bus/DRAM writes": 100 * 64,
        "client/DRAM reads": 300 * 64, "client/DRAM writes": 100 * 64,
    });
    assert_eq!(timeline["bytes"], bytes);
}

fn perfetto_cuts_slices_at_the_ends_of_a_window(folder: &Path) {
    let mut export = export(&scene::eventful(folder), "perfetto");
    export.args(["--from", "30us", "--to", "40us"]);
    let timeline = read_with("read_perfetto.py", &mut export, &folder.join("timeline.pftrace"));
    assert_eq!(timeline["slices"], json!([["client/100", "request", 10_000]]));
}

fn parquet_equals_csv_across_row_groups(folder: &Path) {
    let capture = scene::busy(folder, 150);
    for format in ["csv", "parquet"] {
        succeeds(export(&capture, format).arg("-o").arg(folder.join(format)));
    }
    let mut same = Command::new("python3");
    same.arg(source("cli/tests/system/exports/same_tables.py")).current_dir(folder);
    assert_eq!(succeeds(&mut same), "150000 rows, 0 differ\n");
}

fn pprof_shows_traffic_by_allocation_stack(folder: &Path) {
    let (capture, _) = scene::small(folder);
    let profile = folder.join("traffic.pb.gz");
    succeeds(export(&capture, "pprof").arg("-o").arg(&profile));
    let stacks = |sample: &str| {
        let mut pprof = Command::new("go");
        let shown = succeeds(
            pprof.args(["tool", "pprof", "-traces", "-sample_index", sample]).arg(&profile),
        );
        shown.split_whitespace().collect::<Vec<_>>().join(" ")
    };
    for (sample, value) in [("traffic", "192B"), ("reads", "2"), ("writes", "1")] {
        let shown = stacks(sample);
        assert!(shown.contains(&format!(" {value} grow main [sort] ")), "{shown}");
    }
}

fn shards_together_equal_the_whole(folder: &Path) {
    let capture = scene::busy(folder, 150);
    let rows = |more: &[&str]| {
        succeeds(export(&capture, "csv").args(more)).split_once('\n').unwrap().1.to_owned()
    };
    let shards: Vec<_> = (1..=5).map(|number| rows(&["--shard", &format!("{number}/5")])).collect();
    assert!(shards.iter().filter(|shard| !shard.is_empty()).count() > 1);
    assert!(shards.concat() == rows(&[]));
}

fn spark_equals_the_report(folder: &Path) {
    let capture = scene::busy(folder, 300);
    let mut job = Command::new("spark-submit");
    job.current_dir(folder).env("SPARK_LOCAL_IP", "127.0.0.1");
    // Short-lived JVMs spend most of their time in the second compiler.
    job.env("JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC");
    job.args(["--master", "local-cluster[2,1,1024]", "--conf", "spark.ui.enabled=false"]);
    job.args(["--conf", "spark.sql.shuffle.partitions=2"]).arg(source("export/spark/traffic.py"));
    job.arg(&capture).args(["-o", "my [shards]", "--shards", "3", "--hmtt", HMTT]);
    let answer: Value = serde_json::from_str(&succeeds(&mut job)).unwrap();
    assert_eq!(fs::read_dir(folder.join("my [shards]")).unwrap().count(), 3 + 1);
    let sorted = |rows: &Value| {
        let fields =
            |row: &Value| ["name", "pid", "reads", "writes"].map(|field| row[field].to_string());
        let mut rows: Vec<_> = rows.as_array().unwrap().iter().map(fields).collect();
        rows.sort();
        rows
    };
    for key in ["process", "site"] {
        let report = json(hmtt().arg("report").arg(&capture).args(["--by", key]));
        assert!(sorted(&report["rows"]).len() >= 5);
        assert_eq!(sorted(&answer[key]), sorted(&report["rows"]));
    }
}
