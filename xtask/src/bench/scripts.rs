//! Times shell scripts that run one program: alone, under `hmtt record` or under a peer.

use std::fs;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use super::Bench;

const ROUNDS: usize = 7;
/// Goes before the program in every script.
pub const TIMED: &str = "/usr/bin/time -f '%e %U %S' -o inner";
/// Goes before that in the scripts that record.
pub const RECORDED: &str = "/usr/bin/time -f '%e %U %S' -o outer \"$0\" record -o capture --";

/// In seconds.
#[derive(Clone, Copy)]
pub struct Times {
    /// Without the tracer's start and end.
    pub program: f64,
    pub whole: f64,
    /// The daemon's CPU time, in the run that gave `program`.
    pub daemon: f64,
}

/// The best of each. They take turns, with this `PYTHONMALLOC`.
pub fn best<const N: usize>(
    bench: &Bench,
    scripts: [String; N],
    allocator: &str,
) -> Result<[Times; N]> {
    let mut best = [Times { program: f64::INFINITY, whole: f64::INFINITY, daemon: 0.0 }; N];
    for _ in 0..ROUNDS {
        for (script, best) in scripts.iter().zip(&mut best) {
            let times = once(bench, script, allocator)?;
            let faster = if times.program < best.program { times } else { *best };
            *best = Times { whole: best.whole.min(times.whole), ..faster };
        }
    }
    Ok(best)
}

fn once(bench: &Bench, script: &str, allocator: &str) -> Result<Times> {
    let (mut shell, start) = (Command::new("sh"), Instant::now());
    shell.args(["-c", script]).arg(bench.hmtt).current_dir(bench.scratch);
    let output = shell.env("PYTHONMALLOC", allocator).output()?;
    let whole = start.elapsed().as_secs_f64();
    let messages = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{script}: {messages}");
    let ((program, cpu), capture) = (usage(bench, "inner")?, bench.scratch.join("capture"));
    if !capture.exists() {
        return Ok(Times { program, whole, daemon: 0.0 });
    }
    let lost = &bench.ask(&["info"], &capture)?["trust"]["lost_events"];
    ensure!(lost == 0, "a run that lost {lost} events does not count");
    fs::remove_dir_all(capture)?;
    Ok(Times { program, whole, daemon: usage(bench, "outer")?.1 - cpu })
}

/// Wall and CPU time.
fn usage(bench: &Bench, file: &str) -> Result<(f64, f64)> {
    let text = fs::read_to_string(bench.scratch.join(file))?;
    let numbers: Vec<f64> = text.split_whitespace().map(str::parse).collect::<Result<_, _>>()?;
    let [wall, user, system] = numbers[..].try_into().context("time wrote no three numbers")?;
    Ok((wall, user + system))
}
