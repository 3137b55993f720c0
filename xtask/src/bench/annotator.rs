//! `hmtt report` and `hmtt who` on large traces, beside `md5sum` of the classic file.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use serde_json::Value;

use super::{Bench, classic_trace, show};
use crate::shell;

const ACCESSES: u64 = 100_000_000;
const RUNS: usize = 5;

pub fn run(bench: &Bench) -> Result<()> {
    let (trace, imported) = (bench.scratch.join("large.trace"), bench.scratch.join("imported"));
    let expected = classic_trace::write(&trace, ACCESSES)?;
    check_totals(bench, &trace, &expected)?;
    let md5sum = bench.seconds(RUNS, |_| on_file("md5sum", &trace))?;
    let beside = |what: &str, seconds: f64, target: &str| {
        show(what, &format!("{:.2}× ({seconds:.2} s, {md5sum:.2} s)", seconds / md5sum), target);
    };
    beside("cat, to md5sum", bench.seconds(RUNS, |_| on_file("cat", &trace))?, "");
    let short = bench.seconds(RUNS, |_| report(bench, &trace, "process"))?;
    beside("classic trace by process, to md5sum", short, "at most 0.7×");
    show_memory(bench, "  memory", &trace, "at most 150 MB")?;

    shell::run(bench.hmtt().arg("import").arg(&trace).arg("-o").arg(&imported))?;
    let captures = [
        ("imported, by process", imported, "process", "at most 1×"),
        ("with markers, by process", make_up(bench, ACCESSES, "pages")?, "process", "at most 1×"),
        ("52-bit addresses", make_up(bench, ACCESSES, "sparse")?, "process", "no more"),
        (
            "a million objects, by object",
            make_up(bench, ACCESSES, "objects")?,
            "object",
            "at most 2×",
        ),
    ];
    for (what, capture, key, target) in captures {
        let first = bench.seconds(1, |_| report(bench, &capture, key))?;
        beside(what, bench.seconds(RUNS, |_| report(bench, &capture, key))?, target);
        beside("  the first time, which writes the index", first, "");
        if key == "process" {
            show_memory(bench, "  memory", &capture, "")?;
        }
        fs::remove_dir_all(capture)?;
    }

    classic_trace::write(&trace, 10 * ACCESSES)?;
    let long = bench.seconds(2, |_| report(bench, &trace, "process"))?;
    let figure = format!("{:.1}× ({long:.2} s)", long / short);
    show("ten times the classic trace", &figure, "at most 11×");
    show_memory(bench, "  memory", &trace, "the same")?;
    fs::remove_file(trace)?;
    look_ups(bench, &make_up(bench, 10 * ACCESSES, "pages")?)
}

fn look_ups(bench: &Bench, capture: &Path) -> Result<()> {
    let on_capture = |words: &[&str]| {
        let mut command = bench.hmtt();
        command.arg(words[0]).arg(capture).args(&words[1..]);
        command
    };
    let info: Value = serde_json::from_str(&shell::output(&mut on_capture(&["info", "--json"]))?)?;
    let length = info["length_ns"].as_u64().unwrap_or(0);
    let address = "0x100005000";
    let mut slowest = [0.0_f64; 3];
    for percent in (50..100).step_by(7) {
        let [from, to] =
            [0, 1_000_000].map(|later| format!("{}ns", length / 100 * percent + later));
        let window = ["report", "--from", &from, "--to", &to];
        let questions = [&["who", address][..], &["who", address, "--at", &from], &window];
        for (words, slowest) in questions.into_iter().zip(&mut slowest) {
            *slowest = slowest.max(bench.seconds(2, |_| on_capture(words))?);
        }
    }
    for (what, seconds) in ["who", "who --at", "a report of 1 ms"].into_iter().zip(slowest) {
        show(&format!("a billion accesses: {what}"), &format!("{seconds:.3} s"), "under 0.2 s");
    }
    Ok(())
}

pub(super) fn on_file(program: &str, file: &Path) -> Command {
    let mut command = Command::new(program);
    command.arg(file);
    command
}

fn report(bench: &Bench, capture: &Path, key: &str) -> Command {
    let mut command = bench.hmtt();
    command.arg("report").arg(capture).args(["--by", key, "--json"]);
    command
}

fn show_memory(bench: &Bench, what: &str, capture: &Path, target: &str) -> Result<()> {
    let peak = bench.peak_megabytes(&report(bench, capture, "process"))?;
    show(what, &format!("{peak:.0} MB"), target);
    Ok(())
}

/// A fast answer counts only if it is right.
fn check_totals(bench: &Bench, trace: &Path, expected: &[(u32, u64)]) -> Result<()> {
    let report: Value =
        serde_json::from_str(&shell::output(&mut report(bench, trace, "process"))?)?;
    for &(pid, accesses) in expected {
        let row = report["rows"].as_array().into_iter().flatten().find(|row| row["pid"] == pid);
        let found = row.and_then(|row| Some(row["reads"].as_u64()? + row["writes"].as_u64()?));
        ensure!(found == Some(accesses), "process {pid} made {accesses} accesses, not {found:?}");
    }
    Ok(())
}

pub(super) fn make_up(bench: &Bench, accesses: u64, kind: &str) -> Result<PathBuf> {
    let capture = bench.scratch.join(kind);
    let mut generator = Command::new(shell::release_folder()?.join("examples/large_capture"));
    shell::run(generator.arg(&capture).args([&accesses.to_string(), kind]))?;
    Ok(capture)
}
