//! Each analysis on captures of real programs, beside `md5sum`.

use anyhow::Result;

use super::annotator::make_up;
use super::real_captures::{self, TimedCapture};
use super::tools::{Bench, show};

const OF_THE_BUS: [&str; 7] = ["rows", "cache", "tlb", "power", "placement", "phases", "sharing"];
/// The real programs have no events for these.
const OF_EVENTS: [&str; 2] = ["locks", "dma"];
const MADE_UP_ACCESSES: u64 = 50_000_000;

pub fn run(bench: &Bench) -> Result<()> {
    for capture in real_captures::all(bench)? {
        OF_THE_BUS.iter().try_for_each(|question| measure(bench, question, &capture))?;
    }
    let path = make_up(bench, MADE_UP_ACCESSES, "activity")?;
    let made_up = TimedCapture::open(bench, "made up", path, None)?;
    OF_EVENTS.iter().try_for_each(|question| measure(bench, question, &made_up))
}

fn measure(bench: &Bench, question: &str, capture: &TimedCapture) -> Result<()> {
    let analyze = || {
        let mut command = bench.hmtt();
        command.env("HMTT_LOG", "error").args(["analyze", question]).arg(&capture.path);
        command
    };
    let ratio = bench.ratio(2, || Ok(analyze()), || capture.md5sum())?;
    let figure = format!("{ratio}, {:.0} MB", bench.peak_megabytes(&analyze())?);
    show(&format!("{}: {question}, to md5sum", capture.name), &figure, &capture.at_most(4));
    Ok(())
}
