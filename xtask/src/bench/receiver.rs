//! `hmtt receive`: bytes a record on real programs, and the simulated ring's way to the disk.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::{Bench, show};
use crate::{install, shell};

const LINK_RATE: u64 = 800_000_000;
const RECORD_SIZE: u64 = 6;
const PROGRAMS: [(&str, &str); 4] = [
    ("sort", "sort --parallel=1 --output=/dev/null numbers"),
    ("xz", "head --bytes=1M numbers | xz >/dev/null"),
    ("python", "python3 -c 'sorted({str(n * 7919 % 300007): n for n in range(300000)})'"),
    (
        "sqlite",
        "sqlite3 :memory: 'create table t(a primary key, b); insert into t \
         select random(), randomblob(200) from generate_series(1, 60000)'",
    ),
];

pub fn run(bench: &Bench) -> Result<()> {
    install::packages(&["python3", "sqlite3", "xz-utils"])?;
    let mut random = fastrand::Rng::with_seed(1);
    let numbers: String = (0..400_000).map(|_| format!("{}\n", random.u64(..))).collect();
    fs::write(bench.scratch.join("numbers"), numbers)?;
    for (name, script) in PROGRAMS {
        let mut run = bench.hmtt();
        run.current_dir(bench.scratch).env("HMTT_LOG", "warn").stdin(Stdio::null());
        shell::run(run.args([
            "run",
            "--machine=simple",
            "--heap=off",
            "-o",
            name,
            "--",
            "sh",
            "-c",
            script,
        ]))?;
        let Stored { records, bytes, .. } = Stored::read(&bench.scratch.join(name))?;
        let figure =
            format!("{:.2} ({:.1} M records)", bytes as f64 / records as f64, records as f64 / 1e6);
        show(&format!("bytes a record, {name}"), &figure, "at most 3");
    }

    let trace = bench.scratch.join("busy.trace");
    let mut export = bench.hmtt();
    export.arg("export").arg(bench.scratch.join("sort")).args(["--format=classic", "-o"]);
    shell::run(export.arg(&trace))?;
    remove_idle_records(&trace)?;
    let memory = tempfile::tempdir_in("/dev/shm")?;
    let cases = [
        Replay { name: "one core, tmpfs", folder: memory.path(), gigabytes: 4, on_one_core: true },
        Replay { name: "disk", folder: bench.scratch, gigabytes: 10, on_one_core: false },
    ];
    // A virtual machine hands free memory back to its host, and takes long to get it again.
    let mut fill = Command::new("sh");
    shell::run(
        fill.args(["-c", "head --bytes=5G /dev/zero >filler && rm filler"]).current_dir(&memory),
    )?;
    for case in &cases {
        replay(bench, &trace, case)?;
        copy(bench, &trace, case)?;
    }
    Ok(())
}

/// What the file system takes from a program that does nothing else.
fn copy(bench: &Bench, trace: &Path, case: &Replay) -> Result<()> {
    let copied = fs::metadata(trace)?.len() * 20;
    let seconds = bench.seconds(1, |_| {
        let mut copy = Command::new("sh");
        let script = r#"for _ in $(seq 20); do cat "$0"; done >copy && sync copy"#;
        copy.current_dir(case.folder).args(["-c", script]).arg(trace);
        copy
    })?;
    let figure = format!("{:.0} MB/s", copied as f64 / 1e6 / seconds);
    show(&format!("a plain copy, {}", case.name), &figure, "");
    Ok(fs::remove_file(case.folder.join("copy"))?)
}

/// A link at its full rate has none, and they cost the receiver next to nothing.
fn remove_idle_records(trace: &Path) -> Result<()> {
    let bytes = fs::read(trace)?;
    let is_access = |record: &&[u8; 6]| record[..5] != [0; 5];
    let numbered =
        |(number, &[a, b, c, d, gap, _]): (usize, &[u8; 6])| [a, b, c, d, gap, number as u8];
    let busy = bytes.as_chunks().0.iter().filter(is_access).enumerate().flat_map(numbered);
    Ok(fs::write(trace, busy.collect::<Vec<_>>())?)
}

struct Replay<'a> {
    name: &'a str,
    /// Where the capture goes.
    folder: &'a Path,
    gigabytes: u64,
    /// Whether the receiver is held to one core, and the simulated card to another.
    on_one_core: bool,
}

/// The card never waits, so a receiver that is slower than the link loses records.
fn replay(bench: &Bench, trace: &Path, case: &Replay) -> Result<()> {
    let total = case.gigabytes * 1_000_000_000;
    let on_core = |core: &str, program: &Path| {
        let mut command = Command::new(if case.on_one_core { "taskset".as_ref() } else { program });
        if case.on_one_core {
            command.args(["--cpu-list", core]).arg(program);
        }
        command
    };
    let devices = tempfile::tempdir_in("/dev/shm")?;
    let (card, capture) = (devices.path().join("card.toml"), case.folder.join("received"));
    let mut simulate = on_core("0", bench.hmtt);
    simulate.env("HMTT_LOG", "error").args(["card", "simulate", "--card"]).args([&card, trace]);
    let mut simulator =
        simulate.args([format!("--rate={LINK_RATE}"), format!("--total={total}")]).spawn()?;
    while !card.exists() {
        ensure!(simulator.try_wait()?.is_none(), "the simulated card did not start");
        std::thread::sleep(Duration::from_millis(10));
    }

    let usage = bench.scratch.join("usage");
    let mut receive = on_core("1", "/usr/bin/time".as_ref());
    receive.args(["--format=%U %S %M", "--output"]).args([&usage, bench.hmtt]);
    receive.args(["receive", "--listen=0", "--card"]).arg(&card).arg("-o").arg(&capture);
    receive.env("HMTT_LOG", "error").env("XDG_CONFIG_HOME", devices.path()).stdin(Stdio::null());
    let start = Instant::now();
    shell::run(&mut receive).inspect_err(|_| _ = simulator.kill())?;
    shell::run(Command::new("sync").args(files(&capture)?))?;
    let seconds = start.elapsed().as_secs_f64();
    ensure!(simulator.wait()?.success(), "the simulated card failed");

    let usage: Result<Vec<f64>, _> =
        fs::read_to_string(usage)?.split_whitespace().map(str::parse).collect();
    let [user, system, kibibytes] = usage?[..].try_into()?;
    let Stored { records, lost, bytes } = Stored::read(&capture)?;
    let what = format!("{} GB at 800 MB/s, {}", case.gigabytes, case.name);
    let megabytes = (records * RECORD_SIZE) as f64 / 1e6;
    show(&format!("{what}: records lost"), &format!("{lost}"), "0");
    show(
        &format!("{what}: from start to synced disk"),
        &format!("{:.0} MB/s", megabytes / seconds),
        "",
    );
    show(
        &format!("{what}: for each busy core"),
        &format!("{:.0} MB/s", megabytes / (user + system)),
        "",
    );
    show(&format!("{what}: bytes a record"), &format!("{:.2}", bytes as f64 / records as f64), "");
    show(
        &format!("{what}: peak memory beside the 512 MiB ring"),
        &format!("{:.0} MiB", kibibytes / 1024.0 - 512.0),
        "flat",
    );
    Ok(fs::remove_dir_all(capture)?)
}

fn files(folder: &Path) -> Result<Vec<std::path::PathBuf>> {
    fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect()
}

struct Stored {
    records: u64,
    lost: u64,
    /// Of the bus segments.
    bytes: u64,
}

impl Stored {
    fn read(capture: &Path) -> Result<Self> {
        let manifest: serde_json::Value =
            serde_json::from_slice(&fs::read(capture.join("manifest.json"))?)?;
        let total =
            |name: &str| manifest["bus"][name].as_u64().context("the manifest has no totals");
        let mut bytes = 0;
        for entry in fs::read_dir(capture)? {
            let entry = entry?;
            if entry.file_name().as_encoded_bytes().starts_with(b"bus-") {
                bytes += entry.metadata()?.len();
            }
        }
        Ok(Self { records: total("count")?, lost: total("lost")?, bytes })
    }
}
