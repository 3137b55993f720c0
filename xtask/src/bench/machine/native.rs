//! Modelled times under this machine's own figures, against the times that it really takes.

use std::fs;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail};

use super::common::{build, percent_off, region_time};
use crate::bench::{Bench, show};
use crate::shell;

const HERE: &str = "xtask/src/bench/machine";
const KERNELS: [&str; 17] = [
    "stream",
    "triad",
    "stride",
    "gather",
    "scatter",
    "chase",
    "tree",
    "hash",
    "transpose",
    "stencil",
    "sparse",
    "bisect",
    "reverse",
    "lists",
    "records",
    "join",
    "partition",
];
/// The last so many show what a new program gets. Whoever changes the model or the probe for one of
/// them must add another in its place.
const HELD_OUT: usize = 6;
/// Before the modelled run, and again after it: the machine's speed drifts.
const NATIVE_RUNS: usize = 4;
const MACHINE: [&str; 4] = ["--machine", "host.toml", "--heap", "off"];

struct Timed {
    name: String,
    is_held_out: bool,
    /// Nanoseconds a step.
    native: f64,
    modelled: f64,
}

fn median(mut all: Vec<f64>) -> f64 {
    all.sort_by(f64::total_cmp);
    all[(all.len() - 1) / 2].midpoint(all[all.len() / 2])
}

pub fn run(bench: &Bench) -> Result<()> {
    let probe = shell::output(
        bench.hmtt().args(["probe", "--json", "--save"]).arg(bench.scratch.join("host.toml")),
    )?;
    let machine = &serde_json::from_str::<serde_json::Value>(&probe)?["machine"];
    let second_level = machine["l2"]["size"].as_u64().context("the probe made no machine")?;
    println!(
        "  {}",
        fs::read_to_string(bench.scratch.join("host.toml"))?
            .lines()
            .skip(1)
            .collect::<Vec<_>>()
            .join(" ")
    );
    build(bench, &format!("{HERE}/kernels.c"), &[])?;
    let mut all = kernels(bench, "last level", (2 * second_level).next_power_of_two())?;
    all.extend(kernels(bench, "DRAM", 256 << 20)?);
    show_errors(&all);
    speed_ups(bench)
}

fn kernels(bench: &Bench, level: &str, bytes: u64) -> Result<Vec<Timed>> {
    let bytes = bytes.to_string();
    let program = [&["./kernels", &bytes][..], &KERNELS].concat();
    let (mut times, mut steps, mut capture) =
        (vec![Vec::new(); KERNELS.len()], [0.0; KERNELS.len()], None);
    for run in 0..2 * NATIVE_RUNS {
        if run == NATIVE_RUNS {
            capture = Some(bench.trace_plainly(&MACHINE, &program)?);
        }
        let printed =
            shell::output(Command::new(bench.scratch.join("kernels")).args(&program[1..]))?;
        for (index, line) in printed.lines().enumerate() {
            let [_, count, time] = line.split(' ').collect::<Vec<_>>()[..] else {
                bail!("cannot read {line}")
            };
            steps[index] = count.parse()?;
            times[index].push(time.parse()?);
        }
    }
    let capture = capture.context("there are native runs")?;
    let timed = |((kernel, times), steps): ((&str, Vec<f64>), f64)| {
        let modelled = region_time(bench, &capture, kernel)? / steps;
        let is_held_out = KERNELS[KERNELS.len() - HELD_OUT..].contains(&kernel);
        Ok(Timed {
            name: format!("{kernel}, {level}"),
            is_held_out,
            native: median(times),
            modelled,
        })
    };
    KERNELS.into_iter().zip(times).zip(steps).map(timed).collect()
}

fn show_errors(all: &[Timed]) {
    let error = |it: &Timed| percent_off(it.modelled, it.native);
    for timed in all {
        let figure =
            format!("{:+.0}% ({:.2} ns, {:.2} ns)", error(timed), timed.modelled, timed.native);
        show(
            &format!("{}: to native", timed.name),
            &figure,
            if timed.is_held_out { "held out" } else { "" },
        );
    }
    for (what, only_held_out) in [("all", false), ("held-out", true)] {
        let errors = Vec::from_iter(
            all.iter().filter(|it| it.is_held_out || !only_held_out).map(|it| error(it).abs()),
        );
        let mean = errors.iter().sum::<f64>() / errors.len() as f64;
        show(
            &format!("mean error of {what} {} kernels", errors.len()),
            &format!("{mean:.0}%"),
            "at most 30%",
        );
    }
    let pairs = all.iter().flat_map(|slow| all.iter().map(move |fast| (slow, fast)));
    let pairs = Vec::from_iter(pairs.filter(|(slow, fast)| slow.native >= 1.5 * fast.native));
    let wrong = Vec::from_iter(pairs.iter().filter(|(slow, fast)| slow.modelled <= fast.modelled));
    show("pairs in the wrong order", &format!("{} of {}", wrong.len(), pairs.len()), "none");
    wrong
        .iter()
        .for_each(|(slow, fast)| println!("    {} is slower than {}", slow.name, fast.name));
}

/// The native time of each region, and the modelled one. Natively the program gets one CPU too.
fn region_times<const N: usize>(
    bench: &Bench,
    program: &[&str],
    regions: [&str; N],
) -> Result<[[f64; 2]; N]> {
    let mut native = regions.map(|_| Vec::new());
    for _ in 0..2 * NATIVE_RUNS {
        let capture = bench.scratch.join("native");
        let mut record = bench.hmtt();
        record
            .args(["record", "--heap", "off", "-o"])
            .arg(&capture)
            .args(["--", "taskset", "-c", "0"])
            .args(program);
        shell::run(
            record.current_dir(bench.scratch).env("HMTT_LOG", "error").stdout(Stdio::null()),
        )?;
        for (times, region) in native.iter_mut().zip(regions) {
            times.push(region_time(bench, &capture, region)?);
        }
        fs::remove_dir_all(capture)?;
    }
    let (capture, mut times) = (bench.trace_plainly(&MACHINE, program)?, [[0.0; 2]; N]);
    for ((both, native), region) in times.iter_mut().zip(native).zip(regions) {
        *both = [median(native), region_time(bench, &capture, region)?];
    }
    Ok(times)
}

fn speed_ups(bench: &Bench) -> Result<()> {
    let show_speed_up = |what: &str, [slow, fast]: [[f64; 2]; 2]| {
        let [native, modelled] = [0, 1].map(|side| slow[side] / fast[side]);
        let figure = format!("{:.2}× ({modelled:.2}, {native:.2})", modelled / native);
        show(&format!("speed-up of {what}, to native"), &figure, "0.67× to 1.5×");
    };
    let tutorial = fs::read_to_string("docs/tutorial.md")?;
    let files =
        Vec::from_iter(tutorial.split("<<'END'").skip(1).filter_map(|it| it.split("END").next()));
    let [main, slow, fast] = files[..].try_into().context("the tutorial has other files")?;
    let mut times = [[0.0; 2]; 2];
    for (time, sum) in times.iter_mut().zip([slow, fast]) {
        let (file, object) = (bench.scratch.join("means.c"), bench.scratch.join("means.o"));
        fs::write(&file, [main, sum].concat())?;
        shell::run(
            Command::new("cc").args(["-O1", "-Dmain=program", "-c", "-o"]).args([&object, &file]),
        )?;
        build(bench, &format!("{HERE}/driver.c"), &[&object.to_string_lossy()])?;
        [*time] = region_times(bench, &["./driver"], ["all"])?;
    }
    show_speed_up("the tutorial's fix", times);

    let particles = shell::release_folder()?.join("examples/particles");
    show_speed_up(
        "particles.rs",
        region_times(bench, &[&particles.to_string_lossy()], ["structures", "arrays"])?,
    );

    shell::run(
        Command::new("hmtt-api/install.sh").arg("--java").arg(bench.scratch).stdout(Stdio::null()),
    )?;
    let path = bench.scratch.join("share/java/hmtt.jar");
    shell::run(
        Command::new("javac")
            .arg("-cp")
            .arg(path)
            .arg("-d")
            .arg(bench.scratch)
            .arg("examples/Walk.java"),
    )?;
    let agent = format!("-agentpath:{}/lib/libhmtt_java.so", bench.scratch.display());
    let java = [
        "java",
        "-XX:+UseSerialGC",
        "-Xmx512m",
        &agent,
        "-cp",
        "share/java/hmtt.jar:.",
        "Walk",
        "200000",
    ];
    show_speed_up("the Java walk", region_times(bench, &java, ["columns", "rows"])?);
    Ok(())
}
