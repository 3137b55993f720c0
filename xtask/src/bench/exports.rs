//! The rate and size of each export, from which the cost of a long trace follows.

use std::fs;

use anyhow::Result;

use super::annotator::make_up;
use super::{Bench, show};
use crate::shell;

const ACCESSES: u64 = 20_000_000;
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
    let (capture, file) = (make_up(bench, ACCESSES, "pages")?, bench.scratch.join("exported"));
    shell::output(bench.hmtt().arg("info").arg(&capture))?;
    for words in EXPORTS {
        let seconds = bench.seconds(2, |_| {
            let mut command = bench.hmtt();
            command.env("HMTT_LOG", "warn").arg("export").arg(&capture).arg("-o").arg(&file);
            command.args(["--threads", "1", "--format"]).args(words);
            command
        })?;
        let [rate, size] = [ACCESSES as f64 / 1e6 / seconds, fs::metadata(&file)?.len() as f64];
        let figure = format!("{rate:.1} M/s, {:.2} bytes each", size / ACCESSES as f64);
        let columns =
            words.get(2).map_or(String::new(), |it| format!(", {} columns", it.split(',').count()));
        show(&format!("{}{columns}", words[0]), &figure, "");
    }
    Ok(())
}
