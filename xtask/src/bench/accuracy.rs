//! The annotator's answers against the virtual card's truth, on its default machine: with details, and as a
//! lab would get them. Also how much of the kernel's traffic has a name.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Mutex;

use anyhow::{Context, Result};
use serde_json::Value;

use super::{Bench, show};
use crate::{install, shell};

const HARD: [&str; 12] = [
    "threads",
    "fork",
    "shm",
    "hugetlb",
    "pmd",
    "mremap",
    "uring",
    "pressure",
    "manythreads",
    "sparse",
    "random",
    "objects",
];
const FLAWS: &str = "reorder,prefetch,drop,outage,channel,drift";

/// A title, its place in `accuracy`, and the target if it has one.
type Score = (&'static str, &'static str, &'static str);

const DETAILED: &str = "99.9%, 0.001% wrong";
const BLIND: &str = "99.5%, 0.01% wrong";
const WITH_DETAILS: [Score; 5] = [
    ("owners", "/all", DETAILED),
    ("threads", "/threads", DETAILED),
    ("objects", "/objects", DETAILED),
    ("sites", "/sites", ""),
    ("actors", "/actors", ""),
];
const BLIND_ON_ONE: [Score; 5] = [
    ("reads", "/all/reads_of_processes", BLIND),
    ("objects", "/objects/filling_a_line", BLIND),
    ("owners", "/all", ""),
    ("threads", "/threads", ""),
    ("actors", "/actors", ""),
];
const BLIND_ON_FOUR: [Score; 4] = [
    ("unshared reads", "/all/reads_of_unshared_frames", BLIND),
    ("reads", "/all/reads_of_processes", ""),
    ("objects", "/objects/filling_a_line", ""),
    ("owners", "/all", ""),
];

struct Run {
    title: String,
    flags: Vec<String>,
    script: String,
    scores: &'static [Score],
}

pub fn run(bench: &Bench) -> Result<()> {
    install::packages(&["default-jdk-headless", "postgresql", "redis-server", "sqlite3"])?;
    let (examples, scratch) = (shell::root().join("examples/study"), bench.scratch.display());
    bench.compile("examples/study/hard.c", &[])?;
    shell::run(
        Command::new("javac").arg("-d").arg(bench.scratch).arg(examples.join("Words.java")),
    )?;
    let script = |name: &str| format!("{}/{name}.sh", examples.display());
    let mut programs =
        Vec::from(["sqlite", "redis", "postgres", "pipelines"].map(|it| (it.into(), script(it))));
    programs.push(("JVM".into(), format!("java -Xmx512m -XX:+UseSerialGC -cp {scratch} Words")));
    programs.extend(HARD.map(|mode| (format!("hard {mode}"), format!("{scratch}/hard {mode}"))));

    let lab = format!("--blind --follow command --module {}", bench.build_module()?.display());
    let set_ups: [(&str, String, &[Score]); 4] = [
        ("details, 1 CPU", String::new(), &WITH_DETAILS),
        ("details, 4 CPUs", "--cpus 4".into(), &WITH_DETAILS),
        ("blind, 1 CPU", format!("{lab} --flaws drift"), &BLIND_ON_ONE),
        ("blind, 4 CPUs", format!("{lab} --flaws drift --cpus 4"), &BLIND_ON_FOUR),
    ];
    let run = |title: String, flags: &str, script: &str, scores| {
        let memory = if script.ends_with("pressure") { "--memory 512M" } else { "" };
        let flags = format!("{flags} {memory}").split_whitespace().map(String::from).collect();
        Run { title, flags, script: script.into(), scores }
    };
    fs::write(bench.scratch.join("large"), vec![1; 64 << 20])?;
    let mut runs = vec![
        run(
            "a file copy: details, 1 CPU".into(),
            "",
            &format!("cp {scratch}/large ."),
            &WITH_DETAILS,
        ),
        run(
            "pipelines: blind, every flaw".into(),
            &format!("--blind --flaws {FLAWS}"),
            &script("pipelines"),
            &BLIND_ON_ONE,
        ),
    ];
    for (set_up, flags, scores) in &set_ups {
        runs.extend(
            programs.iter().map(|(name, it)| run(format!("{name}: {set_up}"), flags, it, scores)),
        );
    }
    // A run with the truth takes one core, and no figure here is a time.
    let waiting = Mutex::new(runs.into_iter());
    let next = || waiting.lock().ok()?.next();
    std::thread::scope(|scope| {
        let work = || std::iter::from_fn(next).try_for_each(|run| score(bench, &run));
        let other = scope.spawn(work);
        work().and(other.join().expect("it does not panic"))
    })
}

fn score(bench: &Bench, run: &Run) -> Result<()> {
    // PostgreSQL's user must be able to reach it.
    let folder = tempfile::Builder::new()
        .permissions(std::os::unix::fs::PermissionsExt::from_mode(0o755))
        .tempdir()?;
    if run.script.ends_with("postgres.sh") {
        shell::run(
            Command::new(&run.script).arg("prepare").current_dir(&folder).stderr(Stdio::null()),
        )?;
    }
    let capture = folder.path().join("capture");
    let mut command = bench.hmtt();
    command
        .args(["run", "--truth", "-o"])
        .arg(&capture)
        .args(&run.flags)
        .arg("--")
        .args(run.script.split(' '));
    command.current_dir(&folder).env("HMTT_LOG", "error");
    shell::run(command.stdin(Stdio::null()).stdout(Stdio::null()))?;

    let info = bench.ask(&["info"], &capture)?;
    let (accuracy, trust) = (&info["accuracy"], &info["trust"]);
    let unnamed = unnamed_share(bench, &capture)?;
    let _together = std::io::stdout().lock();
    let checked = 100.0 * number(&accuracy["all"]["checked"]) / number(&trust["accesses"]);
    let figure = format!(
        "{checked:.3}% of {} checked, {} events lost",
        trust["accesses"], trust["lost_events"]
    );
    show(&run.title, &figure, "");
    for (title, place, target) in run.scores {
        show_score(
            &format!("  {title}"),
            accuracy.pointer(place).context("`hmtt info` lacks a score")?,
            target,
        );
    }
    if let Some(mean) = accuracy["mean_candidates"].as_f64() {
        show("  candidates of an ambiguous owner", &format!("{mean:.2}"), "");
    }
    if !run.flags.iter().any(|flag| flag == "--blind") {
        show("  the kernel's traffic without a name", &format!("{unnamed:.2}%"), "10%");
    }
    Ok(())
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or(0.0)
}

/// A kind alone is no name where a file or a cache should follow it.
fn unnamed_share(bench: &Bench, capture: &Path) -> Result<f64> {
    let report = bench.ask(&["report", "--by", "site"], capture)?;
    let rows = report["rows"].as_array().into_iter().flatten();
    let unnamed = rows.filter(|row| {
        ["[kernel other]", "[page cache]", "[slab]"].iter().any(|it| row["name"] == *it)
    });
    Ok(100.0 * unnamed.map(|row| number(&row["reads"]) + number(&row["writes"])).sum::<f64>()
        / number(&report["trust"]["kernel"]))
}

fn show_score(what: &str, counts: &Value, target: &str) {
    let checked = number(&counts["checked"]);
    if checked > 0.0 {
        let [right, ambiguous, wrong, unknown] = ["right", "ambiguous", "wrong", "unknown"]
            .map(|name| 100.0 * number(&counts[name]) / checked);
        let figure = format!(
            "{right:.3}% right, {ambiguous:.3}% ambiguous, {unknown:.3}% unknown, {wrong:.4}% wrong ({}), {} unjudged",
            counts["wrong"], counts["unjudged"]
        );
        show(&format!("{what}: {checked}"), &figure, target);
    }
}
