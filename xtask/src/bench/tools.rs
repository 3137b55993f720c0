//! What every benchmark measures with.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::Result;

use crate::shell;

pub struct Bench<'a> {
    pub hmtt: &'a Path,
    /// An empty folder on the disk that holds `target/`, removed afterwards.
    pub scratch: &'a Path,
}

impl Bench<'_> {
    pub fn hmtt(&self) -> Command {
        Command::new(self.hmtt)
    }

    /// Builds a C file of the repository.
    pub fn compile(&self, source: &str, flags: &[&str]) -> Result<PathBuf> {
        let program = self.scratch.join(Path::new(source).file_stem().unwrap_or_default());
        let mut compiler = Command::new("cc");
        compiler.args(["-O2", "-g", "-pthread", source, "-o"]).arg(&program).args(flags);
        shell::run(&mut compiler)?;
        Ok(program)
    }

    /// The wall time of the fastest of `runs`, in seconds. `command` gets the run's number.
    pub fn seconds(&self, runs: usize, command: impl Fn(usize) -> Command) -> Result<f64> {
        (0..runs).try_fold(f64::INFINITY, |fastest, run| Ok(fastest.min(time(command(run))?)))
    }

    /// The fastest of `runs` beside the peer's fastest. They take turns, as the machine's speed varies.
    pub fn ratio(
        &self,
        runs: usize,
        command: impl Fn() -> Result<Command>,
        peer: impl Fn() -> Command,
    ) -> Result<String> {
        let (mut own, mut peers) = (f64::INFINITY, f64::INFINITY);
        for _ in 0..runs {
            own = own.min(time(command()?)?);
            peers = peers.min(time(peer())?);
        }
        Ok(format!("{:.2}× ({own:.2} s, {peers:.2} s)", own / peers))
    }

    /// The peak resident memory, in MB, of the command or of its largest child.
    pub fn peak_megabytes(&self, command: &Command) -> Result<f64> {
        let report = self.scratch.join("peak");
        let mut timed = Command::new("/usr/bin/time");
        timed.args(["--format=%M", "--output"]).arg(&report).arg(command.get_program());
        shell::run(timed.args(command.get_args()).stdin(Stdio::null()).stdout(Stdio::null()))?;
        Ok(std::fs::read_to_string(report)?.trim().parse::<f64>()? * 1024.0 / 1e6)
    }
}

fn time(mut command: Command) -> Result<f64> {
    let start = Instant::now();
    shell::run(command.stdin(Stdio::null()).stdout(Stdio::null()))?;
    Ok(start.elapsed().as_secs_f64())
}

/// Runs `cli/benches/<name>.rs`, which prints a JSON object on each line.
pub fn figures_of(
    name: &str,
    prepare: impl FnOnce(&mut Command),
) -> Result<Vec<serde_json::Value>> {
    let mut cargo = shell::cargo();
    prepare(cargo.args(["bench", "--quiet", "--workspace", "--bench", name]));
    shell::output(&mut cargo)?.lines().map(|line| Ok(serde_json::from_str(line)?)).collect()
}

/// One line of results: what was measured, the figure with its unit, and the target.
pub fn show(what: &str, figure: &str, target: &str) {
    println!("  {what:<58} {figure:<34} {target}");
}

/// The seconds of whole commands: without a tracer, under ours, and under the peer.
pub fn show_whole([native, own, peers]: [f64; 3], peer: &str) {
    let figure = format!("{:.2}× ({own:.2} s, {peers:.2} s)", own / peers);
    show(&format!("  whole commands, to {peer} (alone: {native:.2} s)"), &figure, "");
}
