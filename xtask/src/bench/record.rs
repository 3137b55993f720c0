//! `hmtt record` on this machine's kernel: what a fault costs, beside perf and bpftrace, and its
//! memory. Needs root.

use std::fs;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use super::loads::{FAULTS, PYTHON, STORM};
use super::tools::show_whole;
use super::{Bench, show};
use crate::{install, shell};

/// Many, as a shared machine changes its speed by more than the targets allow.
const ROUNDS: usize = 21;
/// Prints less than we record: no frame, and nothing but faults.
const BPFTRACE: &str = r#"software:minor-faults:1 /comm == "faults"/ {
    printf("%lu %d %lx\n", nsecs, tid, ctx->addr); }"#;

#[derive(Clone, Copy)]
enum Tracer {
    None,
    Hmtt,
    Perf,
    Bpftrace,
}

pub fn run(bench: &Bench) -> Result<()> {
    install::packages(&["bpftrace", "linux-perf"])?;
    let faults = bench.compile("xtask/src/bench/faults.c", &[])?;
    let start_up = bench.seconds(3, |run| record(bench, &format!("true{run}"), &["true"]))?;
    show("hmtt record -- true", &format!("{start_up:.2} s"), "");

    let tracers = [Tracer::None, Tracer::Hmtt, Tracer::Perf, Tracer::Bpftrace];
    let [[native, ours, perf, bpftrace], whole] = fastest(bench, STORM, tracers)?;
    for (name, seconds, target) in [
        ("hmtt record", ours, "no more than perf"),
        ("perf record", perf, ""),
        ("bpftrace", bpftrace, ""),
    ] {
        let each = (seconds - native) / FAULTS * 1e9;
        let figure = format!("{:.2}× ({each:.0} ns a fault)", seconds / native);
        show(&format!("fault storm under {name}"), &figure, target);
    }

    show_whole([whole[0], whole[1], whole[2]], "perf");
    fs::write(bench.scratch.join("load.py"), PYTHON)?;
    let tracers = [Tracer::None, Tracer::Hmtt, Tracer::Perf];
    let [[native, ours, perf], whole] = fastest(bench, "/usr/bin/python3 load.py", tracers)?;
    show("Python's JSON", &format!("{:.2}× (perf {:.2}×)", ours / native, perf / native), "");
    show_whole(whole, "perf");

    // The daemon's peak is read by its child, as `time` would give the larger of the two.
    let script =
        format!("{} 8192 1 && cat /proc/$PPID/status /proc/$PPID/fdinfo/*", faults.display());
    let facts = shell::output(&mut record(bench, "large", &["sh", "-c", &script]))?;
    let sum = |key: &str| -> f64 {
        let values = facts.lines().filter_map(|line| line.strip_prefix(key));
        values.filter_map(|value| value.split_whitespace().next()?.parse::<f64>().ok()).sum()
    };
    let (daemon, maps) = (sum("VmHWM:") * 1024.0 / 1e6, sum("memlock:") / 1e6);
    let figure = format!("{:.0} MB ({daemon:.0} + {maps:.0})", daemon + maps);
    show("daemon and BPF objects, following 8 GiB", &figure, "under 200 MB");
    Ok(())
}

fn record(bench: &Bench, capture: &str, command: &[&str]) -> Command {
    let mut record = bench.hmtt();
    record.env("HMTT_LOG", "warn").args(["record", "--heap", "off", "-o"]);
    record.arg(bench.scratch.join(capture)).arg("--").args(command);
    record
}

/// The script's best time under each tracer, without the tracer's start and end, and with them. The
/// tracers take turns, so that a change of the machine's speed meets all alike.
fn fastest<const N: usize>(
    bench: &Bench,
    script: &str,
    tracers: [Tracer; N],
) -> Result<[[f64; N]; 2]> {
    let timed = format!("TIMEFORMAT=%3R; {{ time ({script} > /dev/null); }} 2> seconds");
    fs::write(bench.scratch.join("timed"), timed)?;
    let [mut best, mut whole] = [[f64::INFINITY; N]; 2];
    for _ in 0..ROUNDS {
        for ((tracer, best), whole) in tracers.into_iter().zip(&mut best).zip(&mut whole) {
            let words = |program: &str, arguments: &[&str]| {
                let mut command = Command::new(program);
                command.args(arguments);
                command
            };
            let mut command = match tracer {
                Tracer::None => words("bash", &["timed"]),
                Tracer::Hmtt => record(bench, "capture", &["bash", "timed"]),
                Tracer::Perf => words(
                    "perf",
                    &[
                        "record",
                        "-qN",
                        "-e",
                        "page-faults",
                        "-c",
                        "1",
                        "-d",
                        "--phys-data",
                        "bash",
                        "timed",
                    ],
                ),
                Tracer::Bpftrace => words(
                    "bpftrace",
                    &["-o", "faults.txt", "-e", BPFTRACE, "-c", "/bin/bash timed"],
                ),
            };
            let start = Instant::now();
            let output = command.current_dir(bench.scratch).stdout(Stdio::null()).output()?;
            *whole = whole.min(start.elapsed().as_secs_f64());
            let messages = String::from_utf8_lossy(&output.stderr);
            ensure!(output.status.success(), "{command:?} failed: {messages}");
            ensure!(!messages.contains("were lost"), "a run with loss does not count: {messages}");
            let seconds = fs::read_to_string(bench.scratch.join("seconds"))?;
            *best =
                best.min(seconds.trim().parse().with_context(|| format!("{script}: {seconds}"))?);
            let _ = fs::remove_dir_all(bench.scratch.join("capture"));
        }
    }
    Ok([best, whole])
}
