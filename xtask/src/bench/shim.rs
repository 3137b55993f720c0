//! The preload shim under `hmtt record`, beside heaptrack; and `hmtt-api` without a daemon. Needs root.

use std::fs;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use super::loads::{PYTHON, SQL};
use super::tools::show_whole;
use super::{Bench, show};
use crate::{install, shell};

const ROUNDS: usize = 5;
/// Of one thread of `allocations.c`, and in `idle_calls.c`.
const EVENTS: f64 = 2e6;
const IDLE_CALLS: f64 = 4e8;

#[derive(Clone, Copy, Default)]
struct Times {
    native: f64,
    ours: f64,
    daemon: f64,
    heaptrack: f64,
    /// Of the same three, with the tracers' start and end.
    whole: [f64; 3],
}

pub fn run(bench: &Bench) -> Result<()> {
    install::packages(&["heaptrack", "python3", "sqlite3", "zstd"])?;
    let libraries = shell::release_folder()?;
    let linking = format!("-Wl,-rpath,{0},-L{0},-lhmtt_api", libraries.display());
    let idle = bench.compile("xtask/src/bench/idle_calls.c", &["-Ihmtt-api/include", &linking])?;
    let each = bench.seconds(3, |_| Command::new(&idle))? / IDLE_CALLS * 1e9;
    show("a call of the shared library, without a daemon", &format!("{each:.2} ns"), "under 2 ns");

    bench.compile("xtask/src/bench/allocations.c", &[])?;
    for threads in [1, 2] {
        let Times { native, ours, daemon, heaptrack, .. } =
            times(bench, &format!("./allocations {threads}"))?;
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
        let Times { native, ours, daemon, heaptrack, whole } = times(bench, program)?;
        let figure = format!("{:.2}× (heaptrack {:.2}×)", ours / native, heaptrack / native);
        show(&format!("{name}, to its native {native:.2} s"), &figure, target);
        show("  the daemon's CPU time", &format!("{daemon:.2} s"), "");
        show_whole(whole, "heaptrack");
    }
    Ok(())
}

/// The best of each.
fn times(bench: &Bench, program: &str) -> Result<Times> {
    let timed = |prefix: &str| format!("/usr/bin/time -f '%e %U %S' -o inner {prefix}{program}");
    let heaptrack =
        "env LD_PRELOAD=/usr/lib/heaptrack/libheaptrack_preload.so DUMP_HEAPTRACK_OUTPUT=pipe ";
    let interpreter = "/usr/lib/heaptrack/libexec/heaptrack_interpret < pipe | zstd -q > peer.zst";
    let scripts = [
        timed(""),
        format!(
            "rm -rf capture; /usr/bin/time -f '%e %U %S' -o outer \"$0\" record -o capture -- {}",
            timed("")
        ),
        // As the `heaptrack` script does it.
        format!("rm -f pipe; mkfifo pipe; {interpreter} & {}; wait", timed(heaptrack)),
    ];
    let mut best = [(f64::INFINITY, 0.0); 3];
    let mut whole = [f64::INFINITY; 3];
    for _ in 0..ROUNDS {
        for ((script, best), whole) in scripts.iter().zip(&mut best).zip(&mut whole) {
            let (mut shell, start) = (Command::new("sh"), Instant::now());
            shell.args(["-c", script]).arg(bench.hmtt).current_dir(bench.scratch);
            let output = shell.env("PYTHONMALLOC", "malloc").output()?;
            *whole = whole.min(start.elapsed().as_secs_f64());
            let messages = String::from_utf8_lossy(&output.stderr);
            ensure!(
                output.status.success() && !messages.contains("were lost"),
                "{script}: {messages}"
            );
            let (wall, cpu) = usage(bench, "inner")?;
            if wall < best.0 {
                *best = (wall, usage(bench, "outer").map_or(0.0, |(_, all)| all - cpu));
            }
        }
    }
    let lost = &bench.ask(&["info"], &bench.scratch.join("capture"))?["trust"]["lost_events"];
    ensure!(lost == 0, "a run that lost {lost} events does not count");
    let [(native, _), (ours, daemon), (heaptrack, _)] = best;
    Ok(Times { native, ours, daemon, heaptrack, whole })
}

/// Wall and CPU time.
pub fn usage(bench: &Bench, file: &str) -> Result<(f64, f64)> {
    let text = fs::read_to_string(bench.scratch.join(file))?;
    let numbers: Vec<f64> = text.split_whitespace().map(str::parse).collect::<Result<_, _>>()?;
    let [wall, user, system] = numbers[..].try_into().context("time wrote no three numbers")?;
    Ok((wall, user + system))
}
