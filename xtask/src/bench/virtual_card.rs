//! `hmtt run`: whole commands beside cachegrind and QEMU alone, skipping, and memory as a run gets longer.

use std::fs;
use std::process::Command;

use anyhow::Result;

use super::real_captures::write_text;
use super::{Bench, show};
use crate::{install, shell};

const SQL: &str = "create table t as select value as i, hex(value * 2654435761 % 4294967296) as h \
                   from generate_series(1, 200000); \
                   create index by_h on t(h); select count(distinct h) from t";
const DICT: &str =
    "d = {str(n): n for n in range(500000)}; print(sum(d[str(n)] for n in range(500000)))";
const NUMPY: &str = "import numpy; a = numpy.random.default_rng(1).random(2000000); \
                     print(numpy.sort(a)[7], (a * a + a).sum(), a.reshape(2000, -1).T.copy().max())";
const PROGRAMS: [(&str, &[&str]); 7] = [
    ("sort", &["sort", "--parallel=1", "lines"]),
    ("sqlite", &["sqlite3", ":memory:", SQL]),
    ("xz", &["xz", "-6", "-T1", "-c", "text"]),
    ("a Python dictionary", &["/usr/bin/python3", "-c", DICT]),
    ("NumPy", &["/usr/bin/python3", "-c", NUMPY]),
    ("orders.cpp", &["./orders"]),
    ("a matrix product", &["./matrix"]),
];
const CACHEGRIND: [&str; 6] = [
    "valgrind",
    "--tool=cachegrind",
    "--cache-sim=yes",
    "--LL=8388608,16,64",
    "--cachegrind-out-file=/dev/null",
    "--log-file=/dev/null",
];

pub fn run(bench: &Bench) -> Result<()> {
    install::packages(&["python3-numpy", "sqlite3", "valgrind", "xz-utils"])?;
    prepare(bench)?;
    let hmtt = &*bench.hmtt.to_string_lossy();
    let command = |tool: &[&str], program: &[&str]| {
        _ = fs::remove_dir_all(bench.scratch.join("timed"));
        let words = [tool, program].concat();
        let mut command = Command::new(words[0]);
        command.args(&words[1..]).current_dir(bench.scratch).env("HMTT_LOG", "error");
        command.env("OPENBLAS_NUM_THREADS", "1");
        command
    };
    let run = |flags: &[&'static str]| [&[hmtt, "run", "-o", "timed"], flags, &["--"]].concat();
    let alone = [hmtt, "boot", "--"];

    // The first run may have to boot and save the guest, and the fastest one counts.
    for (what, tool, target) in
        [("hmtt run", &run(&[])[..], "at most 1.5 s"), ("QEMU alone", &alone, "")]
    {
        let seconds = bench.seconds(5, |_| command(tool, &["true"]))?;
        show(&format!("true: {what}"), &format!("{seconds:.2} s"), target);
    }

    let (simple, desktop) = (run(&["--machine=simple"]), run(&[]));
    let (skipped, skipped_with_shim) = (run(&["--skip=1h", "--heap=off"]), run(&["--skip=1h"]));
    let tools: [&[&str]; 7] =
        [&[], &alone, &CACHEGRIND, &simple, &desktop, &skipped, &skipped_with_shim];
    let mut all = Vec::new();
    for (name, program) in PROGRAMS {
        let mut fastest = [f64::INFINITY; 7];
        // They take turns, as the machine's speed varies.
        for index in (0..tools.len()).chain(0..tools.len()) {
            fastest[index] =
                fastest[index].min(bench.seconds(1, |_| command(tools[index], program))?);
        }
        let [native, alone, peer, simple, desktop, skipped, with_shim] = fastest;
        show(
            &format!("{name}: native, QEMU alone, cachegrind"),
            &format!("{native:.2} s, {alone:.2} s, {peer:.2} s"),
            "",
        );
        let ratios = [simple / peer, desktop / peer, skipped / alone, with_shim / alone];
        show_ratios(ratios, ["at most 2×", "", "at most 1.3×", ""]);
        all.push(ratios);
    }
    show("the geometric mean", "", "");
    let mean =
        |index: usize| (all.iter().map(|it| it[index].ln()).sum::<f64>() / all.len() as f64).exp();
    show_ratios(std::array::from_fn(mean), ["at most 1×", "at most 1.5×", "at most 1.3×", ""]);

    let walk = bench.compile("examples/walk.c", &[])?;
    for passes in ["1", "5"] {
        let (capture, mut command) = (bench.scratch.join(format!("passes{passes}")), bench.hmtt());
        command
            .args(["run", "-o"])
            .arg(capture)
            .arg("--")
            .arg(&walk)
            .args(["columns", "200000", passes]);
        let peak = bench.peak_megabytes(&command)?;
        show(&format!("largest process, {passes} passes"), &format!("{peak:.0} MB"), "flat");
    }
    Ok(())
}

fn show_ratios(ratios: [f64; 4], targets: [&str; 4]) {
    let labels = [
        "--machine simple, to cachegrind",
        "the default machine, to cachegrind",
        "skipped with --heap off, to QEMU alone",
        "skipped with the shim, to QEMU alone",
    ];
    for ((label, ratio), target) in labels.into_iter().zip(ratios).zip(targets) {
        show(&format!("  {label}"), &format!("{ratio:.2}×"), target);
    }
}

fn prepare(bench: &Bench) -> Result<()> {
    bench.compile("xtask/src/bench/programs/matrix.c", &["-O3", "-mavx2", "-mfma"])?;
    let mut compiler = Command::new("c++");
    compiler.args(["-O2", "-g", "xtask/src/bench/programs/orders.cpp", "-o"]);
    shell::run(compiler.arg(bench.scratch.join("orders")))?;
    let lines = (0..600_000_u64).map(|it| format!("{}\n", it.wrapping_mul(0x9e37_79b9_7f4a_7c15)));
    fs::write(bench.scratch.join("lines"), lines.collect::<String>())?;
    write_text(bench, 200_000)
}
