//! Counts that follow from the programs' own comments.

use std::path::Path;

use anyhow::{Context, Result};

use super::common::{number, percent_off, region_time};
use crate::bench::{Bench, show};

/// Of one array in four passes.
const STREAM_LINES: f64 = 1e6;
const UPDATES_MISSED: f64 = 1e6 * 31.0 / 32.0;

fn check(what: &str, found: f64, expected: f64) {
    show(what, &format!("{:+.2}% ({found}, {expected})", percent_off(found, expected)), "2%");
}

/// The program's reads or writes that pass the filter.
fn count(bench: &Bench, capture: &Path, program: &str, filter: &[&str], what: &str) -> Result<f64> {
    let report = bench.ask(&[&["report"], filter].concat(), capture)?;
    let mut rows = report["rows"].as_array().into_iter().flatten();
    number(&rows.find(|row| row["name"] == program).context("the program has no row")?[what])
}

pub fn run(bench: &Bench) -> Result<()> {
    let capture = bench.trace_plainly(&[], &["./stream"])?;
    let stream = |region, what| count(bench, &capture, "stream", &["--during", region], what);
    let mut writes = 0.0;
    for (region, arrays) in
        [("copy", 2.0), ("scale", 2.0), ("add", 3.0), ("triad", 3.0), ("triad-nt", 2.0)]
    {
        check(
            &format!("stream.c: reads of {region}"),
            stream(region, "reads")?,
            arrays * STREAM_LINES,
        );
        writes += stream(region, "writes")?;
    }
    // A line is written when it leaves the cache, which may be in the next kernel. The first finds the
    // cache full of dirty lines, and the last leaves none.
    check("stream.c: writes of all five", writes, 5.0 * STREAM_LINES + f64::from(8 << 20) / 64.0);

    let capture = bench.trace_plainly(&[], &["./flush"])?;
    for (region, what, expected) in [("hammer", "reads", 2e5), ("persist", "writes", 1e5)] {
        check(
            &format!("flush.c: {what} of {region}"),
            count(bench, &capture, "flush", &["--during", region], what)?,
            expected,
        );
    }

    let capture = bench.trace_plainly(&[], &["./updates"])?;
    for what in ["reads", "writes"] {
        check(
            &format!("GUPS: {what}"),
            count(bench, &capture, "updates", &["--during", "gups"], what)?,
            UPDATES_MISSED,
        );
    }
    let capture = bench.trace_plainly(&[], &["./updates", "small"])?;
    let tlb = bench.ask(&["analyze", "tlb", "--region", "gups"], &capture)?;
    check(
        "GUPS: misses of the TLB, in small pages",
        number(&tlb["walks"])?,
        (1e6_f64 * (1.0 - 1536.0 / 65536.0)).round(),
    );

    let time = |cpus| {
        region_time(bench, &bench.trace_plainly(&["--cpus", cpus], &["./compute"])?, "compute")
    };
    show(
        "a compute-bound loop on 2 CPUs, to 1",
        &format!("{:.3}", time("2")? / time("1")?),
        "at most 0.6",
    );
    Ok(())
}
