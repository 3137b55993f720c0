//! `hmtt record --heap uprobes`, beside bpftrace printing the same facts. Needs root.

use std::fs;
use std::process::Command;

use anyhow::{Result, ensure};

use super::{Bench, show};
use crate::{install, shell};

/// As in the C file.
const PAIRS: usize = 100_000;
const RUNS: usize = 3;

/// Time, thread, address, size and call site.
const SCRIPT: &str = r#"
uprobe:./heap_uprobes:malloc { @size[tid] = arg0; @site[tid] = *(uint64 *)reg("sp"); }
uretprobe:./heap_uprobes:malloc { printf("alloc %lu %d %lx %lu %lx\n", nsecs, tid, retval, @size[tid], @site[tid]); }
uprobe:./heap_uprobes:free { printf("free %lu %d %lx\n", nsecs, tid, arg0); }"#;

pub fn run(bench: &Bench) -> Result<()> {
    install::packages(&["bpftrace"])?;
    // Static, so that the probes lie in a file that no other process runs.
    let program = bench.compile("xtask/src/bench/heap_uprobes.c", &["-static"])?;
    let cost = |command: &mut Command| -> Result<f64> {
        shell::run(command.current_dir(bench.scratch).stdout(std::process::Stdio::null()))?;
        Ok(fs::read_to_string(bench.scratch.join("cost"))?.parse::<f64>()? / 1e3)
    };
    let native = cost(Command::new(&program).arg("cost"))?;
    let (mut ours, mut peer) = (f64::INFINITY, f64::INFINITY);
    for run in 0..RUNS {
        let mut record = bench.hmtt();
        record.env("HMTT_LOG", "warn").args([
            "record",
            "--heap",
            "uprobes",
            "-o",
            &run.to_string(),
        ]);
        ours = ours.min(cost(record.arg("--").arg(&program).arg("cost"))?);
        let mut bpftrace = Command::new("bpftrace");
        peer = peer.min(cost(bpftrace.args([
            "-o",
            "lines",
            "-e",
            SCRIPT,
            "-c",
            "./heap_uprobes cost",
        ]))?);
    }

    let events = shell::output(bench.hmtt().arg("events").arg(bench.scratch.join("0")))?;
    let recorded = events.lines().filter(|line| line.contains(r#""alloc""#)).count();
    ensure!(recorded >= PAIRS, "only {recorded} objects were recorded");
    let printed = fs::read_to_string(bench.scratch.join("lines"))?.matches("alloc ").count();
    show("malloc and free, untraced", &format!("{native:.3} µs"), "");
    show("with bpftrace", &format!("{peer:.2} µs ({printed} objects)"), "");
    show("with hmtt", &format!("{ours:.2} µs ({recorded} objects)"), "");
    show(
        "cheaper than bpftrace",
        &format!("{:.1}×", (peer - native) / (ours - native)),
        "at least 3×",
    );
    Ok(())
}
