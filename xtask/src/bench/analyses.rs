//! Each analysis on a large trace, beside `md5sum` of a classic file of as many accesses.

use anyhow::Result;

use super::annotator::{make_up, on_file};
use super::{Bench, classic_trace, show};

const ACCESSES: u64 = 100_000_000;
const OF_THE_BUS: [&str; 6] = ["rows", "cache", "power", "placement", "phases", "sharing"];
/// These need events that a classic trace cannot hold.
const OF_EVENTS: [&str; 3] = ["tlb", "locks", "dma"];

pub fn run(bench: &Bench) -> Result<()> {
    let classic = bench.scratch.join("large.trace");
    classic_trace::write(&classic, ACCESSES)?;
    let capture = make_up(bench, ACCESSES, "activity")?;
    let md5sum = bench.seconds(3, |_| on_file("md5sum", &classic))?;
    let of_the_bus = OF_THE_BUS.map(|question| (question, &classic));
    let of_events = OF_EVENTS.map(|question| (question, &capture));
    for (question, trace) in of_the_bus.into_iter().chain(of_events) {
        let analyze = |_| {
            let mut command = bench.hmtt();
            command.env("HMTT_LOG", "error").args(["analyze", question, "--json"]).arg(trace);
            command
        };
        let (seconds, peak) = (bench.seconds(2, analyze)?, bench.peak_megabytes(&analyze(0))?);
        let rate = ACCESSES as f64 / 1e6 / seconds;
        let figure = format!("{:.2}× ({rate:.0} M/s, {peak:.0} MB)", seconds / md5sum);
        show(&format!("{question}, to md5sum"), &figure, "at most 3.5×, 30 M/s");
    }
    Ok(())
}
