//! What Python's frames cost under `hmtt record`, beside memray; and the package's stream. Needs root.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::loads::PYTHON;
use super::scripts::{self, RECORDED, TIMED, Times};
use super::tools::show_whole;
use super::{Bench, real_captures, show};
use crate::{install, shell};

const MEMRAY: &str = "memray==1.21.1";
/// Many small arrays, made a few calls deep in the script.
const NUMPY: &str = "import numpy as np
def step(row): return np.cumsum(row * row + row)[-1]
def total(rows): return sum(step(row) for row in rows)
for _ in range(300): total(np.ones((1000, 200)))";
const PANDAS: &str = "import numpy as np, pandas as pd
frame = pd.DataFrame({'key': np.arange(5000) % 300, 'value': np.arange(5000.0)})
for _ in range(1500): frame.groupby('key').value.sum().sort_values().reset_index()";

pub fn run(bench: &Bench) -> Result<()> {
    let programs = install::python_environment()?;
    shell::run(Command::new(programs.join("pip")).args(["install", "--quiet", MEMRAY]))?;
    let python = programs.join("python3");
    for (name, script, allocator) in [
        ("JSON, every small object", PYTHON, "malloc"),
        ("pandas, every small object", PANDAS, "malloc"),
        ("NumPy", NUMPY, "pymalloc"),
    ] {
        fs::write(bench.scratch.join("load.py"), script)?;
        let all = times(bench, &python, allocator)?;
        let [alone, native, mixed, memray] = all.map(|it| it.program);
        let figure = format!("{:.2}× (memray {:.2}×)", mixed / alone, memray / alone);
        show(&format!("{name}, to its native {alone:.2} s"), &figure, "");
        let added = (mixed - native) / (native - alone) * 100.0;
        let figure = format!("{added:+.0}% ({:.2} s, {:.2} s)", mixed - alone, native - alone);
        show("  the shim's cost, to that with native sites", &figure, "at most +20%");
        show_whole([all[0].whole, all[2].whole, all[3].whole], "memray");
    }
    stream(bench, &python)
}

/// Alone, recorded with native sites and with Python's, and under memray.
fn times(bench: &Bench, python: &Path, allocator: &str) -> Result<[Times; 4]> {
    let timed = format!("{TIMED} '{}'", python.display());
    let small = if allocator == "malloc" { "--trace-python-allocators" } else { "" };
    let scripts = [
        format!("{timed} load.py"),
        format!("HMTT_SITES=native {RECORDED} {timed} load.py"),
        format!("{RECORDED} {timed} load.py"),
        format!("{timed} -m memray run --quiet --force --native {small} -o peer load.py"),
    ];
    scripts::best(bench, scripts, allocator)
}

fn stream(bench: &Bench, python: &Path) -> Result<()> {
    let captures = real_captures::all(bench)?;
    for capture in captures.iter().filter(|it| it.live_objects.is_none()) {
        for columns in ["time_ns,op,vaddr,process", "time_ns,op,vaddr,site"] {
            let reader = || {
                let mut reader = Command::new("env");
                reader.arg(format!("PATH={}", bench.hmtt.with_file_name("").display()));
                reader.arg("PYTHONPATH=python").arg(python).arg("xtask/src/bench/accesses.py");
                reader.arg(&capture.path).arg(columns);
                reader
            };
            let found: Value = serde_json::from_str(&shell::output(reader().arg("--pandas"))?)?;
            ensure!(found["rows"] == capture.accesses, "{} gave {found}", capture.name);
            let size = found["bytes"].as_f64().context("pandas gave no size")?;
            let rate = capture.accesses as f64 / 1e6 / bench.seconds(3, |_| reader())?;
            let peak = bench.peak_megabytes(&reader())?;
            let figure = format!("{rate:.1} M/s, {peak:.0} MB; {size:.0} B in pandas");
            show(&format!("{}: {columns}", capture.name), &figure, "10 M/s");
        }
    }
    Ok(())
}
