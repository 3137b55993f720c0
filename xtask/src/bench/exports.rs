//! The rate and size of each export, from which the cost of a long trace follows.

use std::fs;

use anyhow::{Context, Result};

use super::real_captures;
use super::tools::{Bench, show};

const CAPTURE: &str = "python";
const EXPORTS: [&[&str]; 6] = [
    &["csv", "--columns", "cycle,op,paddr,pid,vaddr"],
    &["parquet"],
    // What the Spark job asks for.
    &["parquet", "--columns", "op,class,source,process_id,pid,process,mapping,site_id,site,unsure"],
    &["dramsim3"],
    &["perfetto"],
    &["pprof"],
];

pub fn run(bench: &Bench) -> Result<()> {
    let capture = real_captures::all(bench)?.into_iter().find(|capture| capture.name == CAPTURE);
    let (capture, file) = (capture.context("no such capture")?, bench.scratch.join("exported"));
    for words in EXPORTS {
        let rate = |threads: &[&str]| {
            let seconds = bench.seconds(2, |_| {
                let mut command = bench.hmtt();
                command.env("HMTT_LOG", "warn").arg("export").arg(&capture.path).args(threads);
                command.arg("-o").arg(&file).arg("--format").args(words);
                command
            })?;
            anyhow::Ok(capture.accesses as f64 / 1e6 / seconds)
        };
        let (one, all) = (rate(&["--threads", "1"])?, rate(&[])?);
        let size = fs::metadata(&file)?.len() as f64 / capture.accesses as f64;
        let columns =
            words.get(2).map_or(String::new(), |it| format!(", {} columns", it.split(',').count()));
        let what = format!("{}{columns}: one thread, all cores", words[0]);
        show(&what, &format!("{one:.1} and {all:.1} M/s, {size:.2} B each"), "");
    }
    Ok(())
}
