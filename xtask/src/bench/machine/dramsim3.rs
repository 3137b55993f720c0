//! Feeds DRAMsim3 the requests as they reached our controller. `$DRAMSIM3` names its built folder.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail};
use serde_json::Value;

use super::common::{number, percent_off};
use crate::bench::{Bench, show};
use crate::shell;

/// Of its `DDR4_8Gb_x8_3200`, in picoseconds and then in clocks.
const CLOCK: u64 = 630;
const REFRESH_INTERVAL: u64 = 12480;
const READ_DELAY: u64 = 22 + 4;

const SQL: &str = "create table t as with recursive n(i) as (select 1 union all select i + 1 from n \
                   where i < 100000) select i, hex(i * 7919 % 100003) || i as s, randomblob(80) from n; \
                   create index by_text on t(s); select count(distinct s) from t";

pub fn run(bench: &Bench) -> Result<()> {
    let Some(peer) = std::env::var_os("DRAMSIM3").map(PathBuf::from) else {
        show(
            "DRAMsim3",
            "skipped",
            "run `make` in a clone of umd-memsys/DRAMsim3, and set DRAMSIM3",
        );
        return Ok(());
    };
    let programs: [(&str, &[&str]); 3] = [
        ("STREAM", &["./stream"]),
        ("GUPS", &["./updates"]),
        ("sqlite", &["sqlite3", ":memory:", SQL]),
    ];
    for (name, program) in programs {
        let (log, trace) =
            (bench.scratch.join(format!("{name}.log")), bench.scratch.join("requests"));
        let capture = bench
            .trace_plainly(&["--heap", "off", "--request-log", &log.to_string_lossy()], program)?;
        let (clocks, latency) = convert(&log, &trace)?;
        let mut simulator = Command::new(peer.join("dramsim3main.out"));
        simulator.arg(peer.join("configs/DDR4_8Gb_x8_3200.ini")).args([
            "-c",
            &clocks.to_string(),
            "-t",
        ]);
        shell::run(simulator.arg(&trace).arg("-o").arg(bench.scratch).stdout(Stdio::null()))?;
        let theirs: Value =
            serde_json::from_slice(&fs::read(bench.scratch.join("dramsim3.json"))?)?;
        let sum = |figures: &Value, keys: &[&str]| {
            keys.iter().map(|key| number(&figures[key])).sum::<Result<f64>>()
        };
        let their_hits = sum(&theirs["0"], &["num_read_row_hits", "num_write_row_hits"])?
            / sum(&theirs["0"], &["num_read_cmds", "num_write_cmds"])?;
        let rows = bench.ask(&["analyze", "rows"], &capture)?;
        let hits = sum(&rows, &["hits"])? / sum(&rows, &["hits", "conflicts", "empty"])?;
        let figure = format!(
            "{:+.1} points ({:.1}%, {:.1}%)",
            100.0 * (hits - their_hits),
            100.0 * hits,
            100.0 * their_hits
        );
        show(&format!("{name}: row hits, to DRAMsim3"), &figure, "5 points");
        let their_latency = number(&theirs["0"]["average_read_latency"])?;
        let figure = format!(
            "{:+.1}% ({latency:.0}, {their_latency:.0} clocks)",
            percent_off(latency, their_latency)
        );
        show(&format!("{name}: mean read latency, to DRAMsim3"), &figure, "15%");
    }
    Ok(())
}

/// Writes the requests in their order of arrival. Returns how many clocks they need, and our mean
/// latency of reads. Idle times are cut by whole refresh intervals, as DRAMsim3 steps through each clock.
fn convert(log: &Path, trace: &Path) -> Result<(u64, f64)> {
    let (mut requests, mut reads, mut waited) = (Vec::new(), 0, 0);
    for line in BufReader::new(File::open(log)?).lines() {
        let line = line?;
        let [arrival, time, address, op] = line.split(' ').collect::<Vec<_>>()[..] else {
            bail!("cannot read {line}")
        };
        let (arrival, is_read) = (arrival.parse::<u64>()?, op == "Read");
        if is_read {
            reads += 1;
            waited += time.parse::<u64>()? - arrival;
        }
        let address = u64::from_str_radix(address.strip_prefix("0x").context("no address")?, 16)?;
        requests.push((arrival / CLOCK, address, is_read));
    }
    requests.sort_by_key(|request| request.0);
    let (mut out, mut last, mut cut) = (BufWriter::new(File::create(trace)?), 0, 0);
    for (clock, address, is_read) in requests {
        cut += ((clock - std::mem::replace(&mut last, clock)) / REFRESH_INTERVAL).saturating_sub(1)
            * REFRESH_INTERVAL;
        writeln!(out, "{address:#x} {} {}", if is_read { "READ" } else { "WRITE" }, clock - cut)?;
    }
    out.flush()?;
    Ok((
        last - cut + REFRESH_INTERVAL,
        waited as f64 / CLOCK as f64 / f64::from(reads) + READ_DELAY as f64,
    ))
}
