//! The annotator's answers against the virtual card's truth, for each kind of program and bus.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result};
use serde_json::Value;

use super::{Bench, show};
use crate::shell;

const PIPELINE: &str = "for n in $(seq 30); do seq $n 20000 | sort -r | tr 1 2 | md5sum; done";
const DICT: &str = "d = {str(n): [n] for n in range(300000)}";
const SHAPES: [[&str; 4]; 2] =
    [["--cpus", "1", "--memory", "2G"], ["--cpus", "2", "--memory", "6G"]];
const FLAWS: [&str; 6] =
    ["reorder", "prefetch", "drop", "outage", "channel", "reorder,prefetch,drop,outage,channel"];

pub fn run(bench: &Bench) -> Result<()> {
    bench.compile("examples/walk.c", &[])?;
    let lines =
        (0..200_000_u64).map(|line| format!("{}\n", line.wrapping_mul(0x9e37_79b9_7f4a_7c15)));
    fs::write(bench.scratch.join("big.txt"), lines.collect::<String>())?;
    let programs: [(&str, &[&str]); 4] = [
        ("walk", &["./walk", "columns", "50000"]),
        ("sort", &["sort", "big.txt"]),
        ("python", &["/usr/bin/python3", "-c", DICT]),
        ("pipeline", &["sh", "-c", PIPELINE]),
    ];
    for shape in SHAPES {
        for (name, program) in programs {
            let capture = bench.trace(&[&shape[..], &["--llc", "1M"]].concat(), program)?;
            let what = format!("{name} {}", shape.join(" "));
            bench.show_accuracy(&what, &capture, "≥ 99.9%, ≤ 0.01% wrong")?;
        }
    }
    let flags = [&SHAPES[1][..], &["--truth", "--llc", "1M"]].concat();
    let capture = bench.trace_plainly(&flags, programs[3].1)?;
    bench.show_accuracy("pipeline on 2 CPUs, with details", &capture, "≥ 99.9%, ≤ 0.01% wrong")?;
    for flaws in FLAWS {
        let capture = bench.trace(&["--llc", "1M", "--flaws", flaws], programs[3].1)?;
        bench.show_accuracy(&format!("pipeline, {flaws}"), &capture, "≤ 0.01% wrong")?;
    }
    Ok(())
}

impl Bench<'_> {
    /// Runs `program` in the scratch folder, with the truth and as a real card would see it. The
    /// capture replaces the last one.
    pub(super) fn trace(&self, flags: &[&str], program: &[&str]) -> Result<PathBuf> {
        self.trace_plainly(&[&["--truth", "--blind"], flags].concat(), program)
    }

    pub(super) fn trace_plainly(&self, flags: &[&str], program: &[&str]) -> Result<PathBuf> {
        let capture = self.scratch.join("traced");
        if capture.exists() {
            fs::remove_dir_all(&capture)?;
        }
        let mut command = self.hmtt();
        command.args(["run", "-o"]).arg(&capture).args(flags).arg("--").args(program);
        command.current_dir(self.scratch).env("HMTT_LOG", "warn");
        shell::run(command.stdin(Stdio::null()).stdout(Stdio::null()))?;
        Ok(capture)
    }

    pub(super) fn ask(&self, question: &[&str], capture: &Path) -> Result<Value> {
        let answer = shell::output(self.hmtt().args(question).arg(capture).arg("--json"))?;
        Ok(serde_json::from_str(&answer)?)
    }

    pub(super) fn show_accuracy(&self, what: &str, capture: &Path, target: &str) -> Result<()> {
        let accuracy = &self.ask(&["info"], capture)?["accuracy"];
        for (kind, counts) in [("reads", accuracy), ("writes", &accuracy["writes"])] {
            let count = |name| counts[name].as_f64().context("`hmtt info` gave no accuracy");
            let checked = count("checked")?;
            let [right, ambiguous, wrong] = ["right", "ambiguous", "wrong"].map(count);
            let [right, ambiguous, wrong] =
                [right?, ambiguous?, wrong?].map(|n| 100.0 * n / checked);
            let figure = format!("{right:.3}% + {ambiguous:.3}% ambiguous, {wrong:.4}% wrong");
            show(&format!("{what}: {checked} {kind}"), &figure, target);
        }
        Ok(())
    }
}
