//! What `hmtt record --heap off` costs in instructions, which no noise of the host can hide. They are
//! counted in a guest, for the program and the daemon together, without the daemon's start-up.

use std::collections::HashMap;
use std::fs;

use anyhow::{Context, Result, ensure};

use super::record::{FAULTS, SQL, STORM};
use super::{Bench, show};
use crate::{install, shell};

const TIERS: [&str; 2] = ["fentry", "tracepoints"];

pub fn run(bench: &Bench) -> Result<()> {
    install::packages(&["sqlite3"])?;
    bench.compile("xtask/src/bench/faults.c", &[])?;
    let programs = write_loads(bench)?;
    let loads = bench.scratch.join("loads");
    fs::create_dir(&loads)?;
    for (name, script) in programs.iter().chain([&("storm", STORM)]) {
        fs::write(loads.join(name), script)?;
    }
    let mut guest = bench.hmtt();
    guest.current_dir(bench.scratch).args(["boot", "--count-instructions", "--"]);
    guest.arg(shell::root().join("xtask/src/bench/guest_cost.sh")).arg(bench.hmtt);
    let output = guest.arg("none").args(TIERS).output()?;
    let messages = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success() && !messages.contains("were lost"), "{guest:?}: {messages}");

    let lines = String::from_utf8(output.stdout)?;
    let counts: HashMap<_, _> = lines.lines().filter_map(|line| line.rsplit_once(' ')).collect();
    let count = |tier: &str, load: &str| -> Result<f64> {
        let thousands = counts.get(&*format!("{tier} {load}")).context("a load has not run")?;
        Ok(thousands.parse::<f64>()? * 1e3)
    };
    for tier in TIERS {
        let (native, ours) = (count("none", "storm")?, count(tier, "storm")?);
        let (each, own) = ((ours - native) / FAULTS, native / FAULTS);
        let figure = format!("{:.2}× ({each:.0} a fault, to {own:.0})", ours / native);
        show(&format!("{tier}: fault storm"), &figure, "");
        for (name, _) in &programs {
            let (native, ours) = (count("none", name)?, count(tier, name)?);
            let figure = format!("{:+.2}% of {:.0} M", (ours / native - 1.0) * 100.0, native / 1e6);
            show(&format!("{tier}: {name}"), &figure, "at most +2%");
        }
    }
    Ok(())
}

/// Writes the inputs of sqlite, gzip and a compile, and returns their scripts.
fn write_loads(bench: &Bench) -> Result<[(&'static str, &'static str); 3]> {
    fs::write(bench.scratch.join("load.sql"), SQL)?;
    let numbers: String = (0..400_000_u64).map(|n| format!("{}\n", n * n % 1_000_003)).collect();
    fs::write(bench.scratch.join("numbers"), numbers)?;
    let source = shell::root().join("cli/tests/system/page_tables/churn.c");
    fs::copy(source, bench.scratch.join("churn.c"))?;
    Ok([
        ("sqlite", "rm -f db; sqlite3 -cmd 'pragma synchronous = off' db < load.sql"),
        ("gzip", "gzip < numbers"),
        ("compile", "cc -O2 -g -c churn.c"),
    ])
}
