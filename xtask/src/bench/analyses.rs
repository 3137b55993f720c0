//! Each analysis of the bus on a large classic trace, beside `md5sum` of that file.

use anyhow::Result;

use super::annotator::on_file;
use super::{Bench, classic_trace, show};

const ACCESSES: u64 = 100_000_000;

pub fn run(bench: &Bench) -> Result<()> {
    let trace = bench.scratch.join("large.trace");
    classic_trace::write(&trace, ACCESSES)?;
    let md5sum = bench.seconds(3, |_| on_file("md5sum", &trace))?;
    // The others need events that a classic trace cannot hold.
    for question in ["rows", "cache", "power", "placement", "phases", "sharing"] {
        let analyze = |_| {
            let mut command = bench.hmtt();
            command.env("HMTT_LOG", "error").args(["analyze", question, "--json"]).arg(&trace);
            command
        };
        let (seconds, peak) = (bench.seconds(2, analyze)?, bench.peak_megabytes(&analyze(0))?);
        let rate = ACCESSES as f64 / 1e6 / seconds;
        let figure = format!("{:.2}× ({rate:.0} M/s, {peak:.0} MB)", seconds / md5sum);
        show(&format!("{question}, to md5sum"), &figure, "at most 3.5×, 30 M/s");
    }
    Ok(())
}
