//! The preload shim under `hmtt record`, beside heaptrack; and `hmtt-api` without a daemon. Needs root.

use std::fs;
use std::process::Command;

use anyhow::Result;

use super::loads::{PYTHON, SQL};
use super::scripts::{self, RECORDED, TIMED, Times};
use super::tools::show_whole;
use super::{Bench, show};
use crate::{install, shell};

/// Of one thread of `allocations.c`, and in `idle_calls.c`.
const EVENTS: f64 = 2e6;
const IDLE_CALLS: f64 = 4e8;

pub fn run(bench: &Bench) -> Result<()> {
    install::packages(&["heaptrack", "python3", "sqlite3", "zstd"])?;
    let libraries = shell::release_folder()?;
    let linking = format!("-Wl,-rpath,{0},-L{0},-lhmtt_api", libraries.display());
    let idle = bench.compile("xtask/src/bench/idle_calls.c", &["-Ihmtt-api/include", &linking])?;
    let each = bench.seconds(3, |_| Command::new(&idle))? / IDLE_CALLS * 1e9;
    show("a call of the shared library, without a daemon", &format!("{each:.2} ns"), "under 2 ns");

    bench.compile("xtask/src/bench/allocations.c", &[])?;
    for threads in [1, 2] {
        let all = times(bench, &format!("./allocations {threads}"))?;
        let ([native, ours, heaptrack], daemon) = (all.map(|it| it.program), all[1].daemon);
        let [ours, peer] = [ours, heaptrack].map(|time| (time - native) / EVENTS * 1e9);
        let figure = format!("{:.2}× ({ours:.0} ns, {peer:.0} ns)", ours / peer);
        show(&format!("an event with {threads} threads, to heaptrack"), &figure, "at most 0.2×");
        let each = daemon / EVENTS / f64::from(threads) * 1e9;
        show("  the daemon's CPU time", &format!("{each:.0} ns an event"), "");
    }

    fs::write(bench.scratch.join("load.sql"), SQL)?;
    fs::write(bench.scratch.join("load.py"), PYTHON)?;
    for (name, program, target) in [
        ("sqlite", "sqlite3 :memory: '.read load.sql'", "at most 1.5×"),
        ("python", "/usr/bin/python3 load.py", "at most 2.5×"),
    ] {
        let all = times(bench, program)?;
        let ([native, ours, heaptrack], daemon) = (all.map(|it| it.program), all[1].daemon);
        let figure = format!("{:.2}× (heaptrack {:.2}×)", ours / native, heaptrack / native);
        show(&format!("{name}, to its native {native:.2} s"), &figure, target);
        show("  the daemon's CPU time", &format!("{daemon:.2} s"), "");
        show_whole(all.map(|it| it.whole), "heaptrack");
    }
    Ok(())
}

/// Alone, under `hmtt record`, and under heaptrack.
fn times(bench: &Bench, program: &str) -> Result<[Times; 3]> {
    let heaptrack =
        "env LD_PRELOAD=/usr/lib/heaptrack/libheaptrack_preload.so DUMP_HEAPTRACK_OUTPUT=pipe";
    let interpreter = "/usr/lib/heaptrack/libexec/heaptrack_interpret < pipe | zstd -q > peer.zst";
    let scripts = [
        format!("{TIMED} {program}"),
        format!("{RECORDED} {TIMED} {program}"),
        // As the `heaptrack` script does it.
        format!("rm -f pipe; mkfifo pipe; {interpreter} & {TIMED} {heaptrack} {program}; wait"),
    ];
    scripts::best(bench, scripts, "malloc")
}
