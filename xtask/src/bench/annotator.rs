//! `hmtt report` on real captures and on a classic trace, beside `md5sum`; and look-ups.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use serde_json::Value;

use super::real_captures::{self, TimedCapture};
use super::{Bench, classic_trace, show};
use crate::shell;

const ACCESSES: u64 = 100_000_000;
const RUNS: usize = 5;

pub fn run(bench: &Bench) -> Result<()> {
    let captures = real_captures::all(bench)?;
    captures.iter().try_for_each(|capture| by_site(bench, capture))?;
    captures.iter().try_for_each(|capture| as_classic(bench, capture))?;
    classic(bench)?;
    look_ups(bench, &make_up(bench, 10 * ACCESSES, "pages")?)
}

fn by_site(bench: &Bench, capture: &TimedCapture) -> Result<()> {
    let TimedCapture { name, path, accesses, live_objects, .. } = capture;
    let again = || Ok(report(bench, path, "site"));
    let first = || fs::remove_dir_all(path.join("index")).map_err(Into::into).and(again());
    let what = format!("{name}, {} million accesses: the first time", accesses / 1_000_000);
    show(&what, &bench.ratio(RUNS, first, || capture.md5sum())?, &capture.at_most(3));
    show("  again", &bench.ratio(RUNS, again, || capture.md5sum())?, &capture.at_most(2));
    for (what, command) in [("the first time", &first as &dyn Fn() -> _), ("again", &again)] {
        let peak = bench.peak_megabytes(&command()?)?;
        let (each, target) = match live_objects {
            Some(count) => (format!(", {:.0} bytes an object", peak * 1e6 / *count as f64), "64"),
            None => Default::default(),
        };
        show(&format!("  memory, {what}"), &format!("{peak:.0} MB{each}"), target);
    }
    Ok(())
}

fn as_classic(bench: &Bench, capture: &TimedCapture) -> Result<()> {
    let trace = bench.scratch.join("real.trace");
    let mut export = bench.hmtt();
    export.env("HMTT_LOG", "error").arg("export").arg(&capture.path);
    shell::run(export.args(["--format=classic", "-o"]).arg(&trace))?;
    // Or the kernel would write it out while it is timed.
    fs::File::open(&trace)?.sync_all()?;
    let by_process = || Ok(report(bench, &trace, "process"));
    let ratio = bench.ratio(RUNS, by_process, || on_file("md5sum", &trace))?;
    show(&format!("{} as a classic trace, by process", capture.name), &ratio, "at most 0.7×");
    fs::remove_file(trace.with_extension("kt"))?;
    Ok(fs::remove_file(trace)?)
}

fn classic(bench: &Bench) -> Result<()> {
    let trace = bench.scratch.join("large.trace");
    let expected = classic_trace::write(&trace, ACCESSES)?;
    check_totals(bench, &trace, &expected)?;
    let by_process = || report(bench, &trace, "process");
    let ratio = bench.ratio(RUNS, || Ok(by_process()), || on_file("md5sum", &trace))?;
    show("a made-up classic trace, by process", &ratio, "at most 0.7×");
    show_memory(bench, "  memory", &trace, "at most 150 MB")?;

    let short = bench.seconds(2, |_| by_process())?;
    classic_trace::write(&trace, 10 * ACCESSES)?;
    let long = bench.seconds(2, |_| report(bench, &trace, "process"))?;
    let figure = format!("{:.1}× ({long:.2} s)", long / short);
    show("ten times the classic trace", &figure, "at most 11×");
    show_memory(bench, "  memory", &trace, "the same")?;
    Ok(fs::remove_file(trace)?)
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

fn on_file(program: &str, file: &Path) -> Command {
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
