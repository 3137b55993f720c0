//! Each analysis on captures of real programs, beside `md5sum`.

use anyhow::Result;

use super::real_captures;
use super::tools::{Bench, show};

const QUESTIONS: [&str; 7] = ["rows", "cache", "tlb", "power", "placement", "phases", "sharing"];

pub fn run(bench: &Bench) -> Result<()> {
    for capture in real_captures::all(bench)? {
        for question in QUESTIONS {
            let analyze = || {
                let mut command = bench.hmtt();
                command.env("HMTT_LOG", "error").args(["analyze", question]).arg(&capture.path);
                command
            };
            let ratio = bench.ratio(3, || Ok(analyze()), || capture.md5sum())?;
            let figure = format!("{ratio}, {:.0} MB", bench.peak_megabytes(&analyze())?);
            show(&format!("{}: {question}, to md5sum", capture.name), &figure, &capture.at_most(4));
        }
    }
    Ok(())
}
