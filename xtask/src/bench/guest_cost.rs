//! What `hmtt record --heap off` costs in instructions, which no noise of the host can hide. They are
//! counted in a guest, for the program and the daemon together, without the daemon's start-up.

use std::collections::HashMap;
use std::fs;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::loads::{FAULTS, SQL, STORM};
use super::{Bench, show};
use crate::{install, shell};

/// The two tiers, and then the first as beside a card: with the module, and also with `--kernel-names`.
const TIERS: [&str; 4] = ["fentry", "tracepoints", "markers", "names"];
/// For the host's files a guest's compiler would wait thousands of times, as no real one does.
const COPY_COMPILER: &str = r#"
    programs="$(which cc as) $(cc -print-prog-name=cc1)"
    libraries=$(ldd $programs | grep -o '/[^ ]* (' | tr -d '(')
    cp -L --parents $({ echo $programs $libraries; cc -O2 -M churn.c; } | grep -o '/[^ ]*' | sort -u) ."#;

pub fn run(bench: &Bench) -> Result<()> {
    install::packages(&["sqlite3"])?;
    bench.compile("xtask/src/bench/faults.c", &[])?;
    bench.build_module()?;
    let programs = write_loads(bench)?;
    let loads = bench.scratch.join("loads");
    fs::create_dir(&loads)?;
    for (name, script) in programs.iter().chain(&[("storm", STORM), ("nothing", "")]) {
        fs::write(loads.join(name), script)?;
    }
    let mut guest = bench.hmtt();
    guest.current_dir(bench.scratch).args([
        "boot",
        "--count-instructions",
        "--kernel-arg",
        "memmap=1M$0x10000000",
        "--",
    ]);
    guest.arg(shell::root().join("xtask/src/bench/guest_cost.sh")).arg(bench.hmtt);
    let output = guest.arg("none").args(TIERS).output()?;
    let messages = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success() && !messages.contains("were lost"), "{guest:?}: {messages}");

    let lines = String::from_utf8(output.stdout)?;
    let counts: HashMap<_, _> = lines.lines().filter_map(|line| line.rsplit_once(' ')).collect();
    let gross = |tier: &str, load: &str| -> Result<f64> {
        let thousands = counts.get(&*format!("{tier} {load}")).context("a load has not run")?;
        Ok(thousands.parse::<f64>()? * 1e3)
    };
    // The script's own shell, `sleep` and `sed` are recorded too.
    let count = |tier, load| anyhow::Ok(gross(tier, load)? - gross(tier, "nothing")?);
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
    let (source, root) = ("cli/tests/system/page_tables/churn.c", bench.scratch.join("compiler"));
    fs::create_dir_all(root.join("dev/shm"))?;
    fs::copy(source, root.join("churn.c"))?;
    shell::run(Command::new("sh").args(["-ec", COPY_COMPILER]).current_dir(root))?;
    Ok([
        ("sqlite", "rm -f db; sqlite3 -cmd 'pragma synchronous = off' db < load.sql"),
        ("gzip", "gzip < numbers"),
        ("compile", "/usr/sbin/chroot compiler cc -O2 -g -c churn.c"),
    ])
}
