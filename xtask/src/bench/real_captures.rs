//! Captures of real programs, which several benchmarks read. They are kept in `target/`.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::tools::Bench;
use crate::shell;

const FEWEST_ACCESSES: u64 = 25_000_000;
const CARD_RECORD_BYTES: u64 = 6;
const DICT: &str =
    "d = {str(n): n for n in range(1500000)}; print(sum(d[str(n)] for n in range(1500000)))";
/// The name, the cache, the command, and how many objects are alive at once if that is millions.
const PROGRAMS: [(&str, &str, &[&str], Option<u64>); 4] = [
    ("xz", "1M", &["xz", "-6", "-T1", "-c", "text"], None),
    ("python", "2M", &["/usr/bin/python3", "-c", DICT], None),
    ("gups", "8M", &["./gups"], None),
    ("objects", "256K", &["./objects"], Some(2_000_000)),
];

/// A capture, and a file for `md5sum` to be timed on.
pub struct TimedCapture {
    pub name: &'static str,
    pub path: PathBuf,
    pub accesses: u64,
    pub live_objects: Option<u64>,
    /// As large as the card's own records would be.
    peer_file: PathBuf,
}

impl TimedCapture {
    pub fn open(
        bench: &Bench,
        name: &'static str,
        path: PathBuf,
        live_objects: Option<u64>,
    ) -> Result<Self> {
        let info = bench.ask(&["info"], &path)?;
        let number =
            |value: &serde_json::Value| value.as_u64().context("`hmtt info` gave no count");
        let accesses = number(&info["trust"]["accesses"])?;
        ensure!(accesses >= FEWEST_ACCESSES, "{name} has only {accesses} accesses");
        let peer_file = bench.scratch.join(format!("{name}.bytes"));
        fill(&peer_file, CARD_RECORD_BYTES * number(&info["records"])?)?;
        Ok(Self { name, path, accesses, live_objects, peer_file })
    }

    pub fn md5sum(&self) -> Command {
        let mut command = Command::new("md5sum");
        command.arg(&self.peer_file);
        command
    }

    /// The target as text. Millions of objects are allowed twice the time.
    pub fn at_most(&self, ratio: u32) -> String {
        format!("at most {}×", if self.live_objects.is_some() { 2 * ratio } else { ratio })
    }
}

pub fn all(bench: &Bench) -> Result<Vec<TimedCapture>> {
    let folder = shell::release_folder()?.join("real-captures");
    fs::create_dir_all(&folder)?;
    let open = |(name, cache, program, live_objects)| {
        let path = folder.join(name);
        if !path.exists() {
            prepare_programs(bench)?;
            fs::rename(bench.trace_plainly(&["--llc", cache], program)?, &path)?;
        }
        TimedCapture::open(bench, name, path, live_objects)
    };
    PROGRAMS.into_iter().map(open).collect()
}

fn fill(path: &Path, bytes: u64) -> Result<()> {
    let mut file = File::create(path)?;
    io::copy(&mut io::repeat(1).take(bytes), &mut file)?;
    // Or the kernel would write it out while something else is timed.
    Ok(file.sync_all()?)
}

fn prepare_programs(bench: &Bench) -> Result<()> {
    bench.compile("xtask/src/bench/gups.c", &[])?;
    bench.compile("xtask/src/bench/objects.c", &[])?;
    write_text(bench, 600_000)
}

/// A file `text` of so many made-up words.
pub fn write_text(bench: &Bench, count: usize) -> Result<()> {
    let mut random = fastrand::Rng::with_seed(1);
    let word = |_| (0..random.u8(2..10)).map(|_| random.lowercase()).chain([' ']).collect();
    let words: Vec<String> = (0..20_000).map(word).collect();
    let text: String = (0..count).map(|_| words[random.usize(..words.len())].as_str()).collect();
    Ok(fs::write(bench.scratch.join("text"), text)?)
}
