//! Objects, regions and functions in reports, under the virtual card.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use hmtt_annotate::{Options, Trace};
use hmtt_protocol::event::{Body, ProgramEvent};
use serde_json::Value;

use super::api;
use crate::support::{Case, Need, cases, compile, hmtt, json, succeeds};

const GUEST: Need = Need::Guest("6.1");

pub fn cases() -> Vec<Case> {
    cases![
        each_array_gets_its_reads_even_at_a_reused_address: [GUEST],
        regions_tags_and_exact_events_have_markers_on_the_bus: [GUEST],
        a_stall_casts_doubt_only_on_the_objects_whose_events_were_lost: [GUEST],
        the_rust_example_reads_what_it_says: [GUEST],
    ]
}

fn run(folder: &Path, flags: &[&str], program: &Path) -> PathBuf {
    let mut command = hmtt();
    command.current_dir(folder).args(["run", "-o", "capture"]).args(flags);
    succeeds(command.arg("--").arg(program));
    folder.join("capture")
}

fn run_arrays(folder: &Path, compiler_flags: &[&str], flags: &[&str]) -> PathBuf {
    let mut all = api::flags(folder, &[]);
    all.extend(compiler_flags.iter().map(|flag| flag.to_string()));
    run(
        folder,
        &[&["--llc", "256K"], flags].concat(),
        &compile(folder, "hmtt-api/tests/programs/arrays.c", &all),
    )
}

fn report(capture: &Path, flags: &[&str]) -> Value {
    json(hmtt().arg("report").arg(capture).args(flags))
}

#[track_caller]
fn assert_reads(report: &Value, name: &str, expected: u64) {
    let rows = report["rows"].as_array().unwrap().iter();
    let rows = rows.filter(|row| row["name"].as_str().unwrap().contains(name));
    let reads: u64 = rows.map(|row| row["reads"].as_u64().unwrap()).sum();
    assert!(100 * reads.abs_diff(expected) <= expected, "{name}: {reads}, not {expected}");
}

/// It is about 2.5%, and up to 4% on a busy host.
fn assert_tracer_is_slight(report: &Value) {
    let count = |field: &str| report["trust"][field].as_u64().unwrap();
    assert!(
        count("tracer") > 0 && 20 * count("tracer") <= count("accesses"),
        "{}",
        report["trust"]
    );
}

fn each_array_gets_its_reads_even_at_a_reused_address(folder: &Path) {
    let capture = run_arrays(folder, &[], &[]);
    let lines = |kibibytes: u64| kibibytes * 1024 / 64;
    let expected = [
        ("make_small", 5 * lines(1024)),
        ("make_large", 2 * lines(4096)),
        ("make_even", 30 * lines(768)),
        ("make_odd", 60 * lines(768)),
    ];
    for key in ["site", "object"] {
        let report = report(&capture, &["--by", key, "--region", "known"]);
        expected.iter().for_each(|(name, reads)| assert_reads(&report, name, *reads));
    }
    let regions = report(&capture, &["--by", "region"]);
    assert_reads(&regions, "known", expected.iter().map(|(_, reads)| reads).sum());
    assert!(report(&capture, &["--by", "site"]).to_string().contains("arrays.c:"));
}

fn regions_tags_and_exact_events_have_markers_on_the_bus(folder: &Path) {
    let capture = run_arrays(folder, &["-finstrument-functions"], &["--exact", "all"]);
    let trace = Trace::open(&capture, &Options::default()).unwrap();
    let mut marked = BTreeSet::new();
    for placed in trace.events().map(Result::unwrap) {
        let Body::Program(event) = &placed.event.body else { continue };
        let kind = match event {
            ProgramEvent::RegionBegin { .. } | ProgramEvent::RegionEnd => "region",
            ProgramEvent::Tag { .. } => "tag",
            ProgramEvent::Alloc { .. } | ProgramEvent::Free { .. } => "heap",
            ProgramEvent::Lock { .. } | ProgramEvent::Unlock { .. } => "lock",
            ProgramEvent::FunctionEnter { .. } | ProgramEvent::FunctionExit => "function",
            _ => continue,
        };
        assert!(placed.marker.is_some(), "{:?}", placed.event);
        marked.insert(kind);
    }
    assert_eq!(marked, ["function", "heap", "lock", "region", "tag"].into());
    let lines = (5 * 1024 + 3 * 4096 + 90 * 768) * 1024 / 64;
    assert_reads(&report(&capture, &["--by", "function"]), "read_lines", lines);
}

fn a_stall_casts_doubt_only_on_the_objects_whose_events_were_lost(folder: &Path) {
    let program = compile(folder, "hmtt-api/tests/programs/stall.c", &api::flags(folder, &[]));
    let capture = run(folder, &["--llc", "256K"], &program);
    let sites = |region| report(&capture, &["--by", "site", "--region", region]);
    let lines = (2 << 20) / 64;
    assert!(sites("kept")["trust"]["lost_events"].as_u64().unwrap() > 10_000);
    assert_reads(&sites("kept"), "make_kept", lines);

    let table = sites("table before")["rows"][0]["name"].as_str().unwrap().to_owned();
    assert_ne!(table, "[one of several]");
    assert_reads(&sites("table after"), &table, lines);

    assert_reads(&sites("replaced"), "make_replaced", lines);
    assert_reads(&sites("successor"), "make_replaced", 0);
    assert_reads(&sites("successor"), "[one of several]", lines);
}

fn the_rust_example_reads_what_it_says(folder: &Path) {
    let program = api::build_rust(folder, "examples/particles.rs", &["-O"]);
    let capture = run(folder, &["--llc", "1M"], &program);
    let fields = report(&capture, &["--by", "field", "--region", "structures"]);
    // The compiler chooses which of the two it loads first.
    let first = fields["rows"].as_array().unwrap().iter().max_by_key(|row| row["reads"].as_u64());
    let name = first.unwrap()["name"].as_str().unwrap();
    assert!(["Particle.position", "Particle.velocity"].contains(&name), "{name}");
    assert_reads(&fields, name, 400_000);
    assert_reads(&fields, "Particle.rarely_used", 0);
    let report = report(&capture, &["--by", "region"]);
    assert_reads(&report, "structures", 400_000);
    assert_reads(&report, "arrays", 100_000);
    assert_tracer_is_slight(&report);
}
