//! What details cost `hmtt run`, and how long a large program's debug information takes to read.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::{Bench, show};
use crate::{install, shell};

const SQL: &str = "create table t as with recursive n(i) as (select 1 union all select i + 1 from n \
                   where i < 60000) select i, hex(i * 7919 % 100003) || i as s from n; \
                   create index by_text on t(s); select count(distinct s) from t";
const DWARF_BYTES: u64 = 200_000_000;
const RUNS: usize = 3;

pub fn run(bench: &Bench) -> Result<()> {
    install::packages(&["sqlite3"])?;
    bench.compile("examples/walk.c", &[])?;
    let lines = (0..200_000_u64).map(|it| format!("{}\n", it.wrapping_mul(0x9e37_79b9_7f4a_7c15)));
    fs::write(bench.scratch.join("big.txt"), lines.collect::<String>())?;
    let programs: [&[&str]; 4] =
        [&["true"], &["./walk", "columns"], &["sort", "big.txt"], &["sqlite3", ":memory:", SQL]];
    for program in programs {
        let (detailed, blind) =
            (|| Ok(trace(bench, &[], program)), || trace(bench, &["--blind"], program));
        show(
            &format!("{}: time, to --blind", program[0]),
            &bench.ratio(RUNS, detailed, blind)?,
            "at most 1.25×",
        );
        let capture = bench.trace_plainly(&["--llc", "1M"], program)?;
        let records = bench.ask(&["info"], &capture)?["records"].as_f64().context("no records")?;
        let bytes = size_of_files(&capture, &["details-", "uses-"])? as f64 / records;
        show(
            &format!("{}: bytes a record, of {records}", program[0]),
            &format!("{bytes:.2}"),
            "at most 3",
        );
    }
    large_program(bench)
}

/// Into a capture that replaces the last one.
fn trace(bench: &Bench, flags: &[&str], program: &[&str]) -> Command {
    _ = fs::remove_dir_all(bench.scratch.join("timed"));
    let mut command = bench.hmtt();
    command
        .args(["run", "--machine=simple", "-o"])
        .arg(bench.scratch.join("timed"))
        .args(flags)
        .arg("--")
        .args(program);
    command.current_dir(bench.scratch).env("HMTT_LOG", "warn");
    command
}

fn size_of_files(folder: &Path, prefixes: &[&str]) -> Result<u64> {
    let is_wanted = |it: &fs::DirEntry| {
        prefixes.iter().any(|prefix| it.file_name().to_string_lossy().starts_with(prefix))
    };
    fs::read_dir(folder)?.flatten().filter(is_wanted).map(|it| Ok(it.metadata()?.len())).sum()
}

/// The same unit, many times over and with code of its own each time. All of them run.
fn large_program(bench: &Bench) -> Result<()> {
    let script = |text: &str| {
        shell::output(Command::new("sh").args(["-ec", text]).current_dir(bench.scratch))
    };
    let dwarf_of = |file: &str| -> Result<u64> {
        Ok(script(&format!(
            "size -A {file} | awk '/^.debug/ {{ sum += $2 }} END {{ print sum }}'"
        ))?
        .trim()
        .parse()?)
    };
    fs::copy("xtask/src/bench/unit.cpp", bench.scratch.join("unit.cpp"))?;
    script(
        "c++ -O2 -g -fno-gnu-unique -c unit.cpp; ld -r --force-group-allocation unit.o -o own.o
         objcopy --keep-global-symbol=none own.o; echo 'int main() {}' >main.cpp
         c++ main.cpp own.o -o one; c++ main.cpp own.o own.o -o two",
    )?;
    let copies = DWARF_BYTES.div_ceil(dwarf_of("two")? - dwarf_of("one")?) as usize;
    script(&format!("c++ main.cpp {} -o large; strip -g large -o small", "own.o ".repeat(copies)))?;

    let path = |name: &str| bench.scratch.join(name).display().to_string();
    let seconds = |name: &str| bench.seconds(2, |_| trace(bench, &[], &[&path(name)]));
    let times = format!("{:.1} s (stripped: {:.1} s)", seconds("large")?, seconds("small")?);
    let what = format!("{} MB of DWARF in {copies} units", dwarf_of("large")? / 1_000_000);
    show(&format!("{what}: the whole run"), &times, "at most 30 s");
    let peak = bench.peak_megabytes(&trace(bench, &[], &[&path("large")]))?;
    show(&format!("{what}: largest process"), &format!("{peak:.0} MB"), "at most 1 GB");
    let rows = bench.ask(&["report", "--by", "line,field"], &bench.scratch.join("timed"))?["rows"]
        .to_string();
    ensure!(
        rows.contains("(unit.cpp:14) | Record.value"),
        "the large program's fields have no names"
    );
    Ok(())
}
