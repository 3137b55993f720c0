//! `hmtt record` on a tree of processes that fork, allocate and exit without end: whether the daemon
//! grows. Needs root. It takes one minute, or as many as `HMTT_SOAK_MINUTES` says.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::{Bench, show};
use crate::{install, shell};

const SAMPLES: u32 = 5;
/// Each line of input starts four processes, one of which has threads and one of which is killed.
const TREE: &str = r#"while read -r _; do
    seq 300 | sort -r | zstd -T2 -q > /dev/null && { sh -c 'kill -9 $$'; } 2> /dev/null
    echo
done"#;
const PAUSE: Duration = Duration::from_millis(100);

pub fn run(bench: &Bench) -> Result<()> {
    install::packages(&["bpftool", "zstd"])?;
    let minutes: u32 = std::env::var("HMTT_SOAK_MINUTES").map_or(Ok(1), |text| text.parse())?;
    let mut record = bench.hmtt();
    record.args(["record", "-o"]).arg(bench.scratch.join("capture")).args(["--", "sh", "-c", TREE]);
    let mut daemon = record.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let (mut orders, answers) =
        daemon.stdin.take().zip(daemon.stdout.take()).context("no pipes")?;
    let mut answers = BufReader::new(answers).lines();
    let (began, mut rounds) = (Instant::now(), 0);
    for sample in 1..=SAMPLES {
        while began.elapsed() < Duration::from_mins(minutes.into()) * sample / SAMPLES {
            writeln!(orders)?;
            answers.next().context("the tree has died")??;
            rounds += 1;
            std::thread::sleep(PAUSE);
        }
        let what = format!("after {} s and {} processes", began.elapsed().as_secs(), 4 * rounds);
        show(&what, &holdings(daemon.id())?, "flat");
    }
    drop(orders);
    ensure!(daemon.wait()?.success(), "the daemon has failed");
    Ok(())
}

fn holdings(pid: u32) -> Result<String> {
    let values = |text: &str, key: &str| -> Vec<u64> {
        let rests = text.lines().filter_map(|line| line.strip_prefix(key));
        rests.filter_map(|rest| rest.split_whitespace().next()?.parse().ok()).collect()
    };
    let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
    let megabytes = values(&status, "RssAnon:").iter().sum::<u64>() as f64 * 1024.0 / 1e6;
    let mappings = fs::read_to_string(format!("/proc/{pid}/maps"))?.lines().count();
    let (mut descriptors, mut entries) = (0, 0);
    for descriptor in fs::read_dir(format!("/proc/{pid}/fdinfo"))? {
        let facts = fs::read_to_string(descriptor?.path()).unwrap_or_default();
        descriptors += 1;
        // Of the hooks' maps, only hash tables, plain or LRU, can gain entries.
        if let ([1 | 9], [id]) = (&values(&facts, "map_type:")[..], &values(&facts, "map_id:")[..])
        {
            let dump = ["--json", "map", "dump", "id", &id.to_string()];
            entries +=
                shell::output(Command::new("bpftool").args(dump))?.matches("\"key\":[").count();
        }
    }
    Ok(format!("{megabytes:.1} MB, {descriptors} files, {mappings} mappings, {entries} entries"))
}
