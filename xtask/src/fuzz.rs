//! `cargo xtask fuzz`: libFuzzer on each parser, through cargo-fuzz on the stable toolchain.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::install;
use crate::shell::{cache_folder, cargo, run};

const TARGETS: [&str; 8] =
    ["capture", "classic", "dram", "meter", "perf", "rules", "shim_ring", "wire"];
const CORPUS: &str = "target/fuzz/corpus";
const LIMITS: [&str; 3] = ["-max_len=16384", "-timeout=10", "-rss_limit_mb=1024"];

pub fn run_each(names: &[String], seconds: u32) -> Result<()> {
    for name in names {
        ensure!(TARGETS.contains(&name.as_str()), "no target {name}: try {}", TARGETS.join(", "));
    }
    install::packages(&[install::BASE, &["linux-perf"]].concat())?;
    let tools = cache_folder()?.join("fuzz");
    let fuzzer = tools.join("bin/cargo-fuzz");
    if !fuzzer.exists() {
        eprintln!("Installing cargo-fuzz into {}", tools.display());
        run(cargo().args(["install", "--debug", "--locked", "cargo-fuzz", "--root"]).arg(&tools))?;
    }
    write_seeds()?;

    let mut failed = Vec::new();
    for target in
        TARGETS.into_iter().filter(|it| names.is_empty() || names.contains(&it.to_string()))
    {
        let mut command = Command::new(&fuzzer);
        command.args(["run", "--sanitizer=none", "--codegen-units=16", "--target-dir=target/fuzz"]);
        command.arg("parsers").arg(Path::new(CORPUS).join(target)).arg("--").args(LIMITS);
        command.arg(format!("-max_total_time={seconds}"));
        command.arg(format!("-artifact_prefix=target/fuzz/{target}-"));
        if run(command.env("HMTT_FUZZ", target).env("TMPDIR", "/dev/shm")).is_err() {
            failed.push(target);
        }
    }
    ensure!(failed.is_empty(), "findings in target/fuzz for: {}", failed.join(", "));
    Ok(())
}

fn write_seeds() -> Result<()> {
    crate::shell::build_all("release")?;
    run(Command::new(crate::shell::release_folder()?.join("parsers")).arg(CORPUS))?;
    let folder = Path::new(CORPUS).join("perf");
    fs::create_dir_all(&folder)?;
    let script = "perf() { command perf record -qB --no-bpf-event -e minor-faults -c 5 -d --phys-data \"$@\"; }
        perf -o file true && perf -W -o - true > pipe && perf -z -o - true > compressed";
    run(Command::new("sh").args(["-c", script]).current_dir(folder))
}
