//! How much of the tracer and of the host's files shows in a trace.

use std::process::Command;

use anyhow::{Context, Result};
use serde_json::Value;

use super::{Bench, show};
use crate::{install, shell};

const HEAPS: [&str; 2] = ["off", "shim"];

pub fn run(bench: &Bench) -> Result<()> {
    install::packages(&["default-jdk-headless", "nodejs", "redis-server", "sqlite3"])?;
    bench.compile("cli/tests/system/parts/churn.c", &["-fno-builtin"])?;
    for machine in ["simple", "desktop"] {
        let [without, with] = HEAPS.map(|heap| {
            let flags = ["--deterministic", "--llc=2M", "--machine", machine, "--heap", heap];
            let capture = bench.trace_plainly(&flags, &["./churn"])?;
            sum(&bench.ask(&["report"], &capture)?, Some("churn"), &["reads"])
        });
        show_change(
            &format!("churn.c on {machine}: reads with the shim"),
            with?,
            without?,
            "within 2%",
        );
    }

    let hmtt = bench.hmtt.display();
    let twice = format!("for run in first second; do '{hmtt}' region $run -- node -e 0; done");
    for (flags, target) in [(&[][..], "within 10%"), (&["--cold"], "")] {
        let capture = bench.trace_plainly(flags, &["sh", "-c", &twice])?;
        for columns in [&["reads", "writes"][..], &["reads"]] {
            let [first, second] = ["first", "second"]
                .map(|run| sum(&bench.ask(&["report", "--during", run], &capture)?, None, columns));
            let what =
                format!("the first `node -e 0` to the second {flags:?}: {}", columns.join(" and "));
            show_change(&what, first?, second?, target);
        }
    }

    let examples = shell::root().join("examples/study");
    shell::run(
        Command::new("javac").arg("-d").arg(bench.scratch).arg(examples.join("Words.java")),
    )?;
    let script = |name: &str| examples.join(name).display().to_string();
    let programs: [(&str, &[&str]); 3] = [
        ("sqlite", &[&script("sqlite.sh")]),
        ("Redis", &[&script("redis.sh")]),
        ("a JVM", &["java", "-Xmx512m", "-XX:+UseSerialGC", "Words"]),
    ];
    for (name, program) in programs {
        for (heap, target) in HEAPS.into_iter().zip(["at most 2%", ""]) {
            let capture = bench.trace_plainly(&["--blind", "--heap", heap], program)?;
            let trust = &bench.ask(&["info"], &capture)?["trust"];
            let share = 100.0 * number(&trust["tracer"])? / number(&trust["accesses"])?;
            show(
                &format!("{name}, blind, --heap {heap}: the tracer's share"),
                &format!("{share:.1}%"),
                target,
            );
        }
    }
    Ok(())
}

fn number(value: &Value) -> Result<f64> {
    value.as_f64().context("`hmtt` gave no count")
}

fn sum(report: &Value, name: Option<&str>, columns: &[&str]) -> Result<f64> {
    let rows = report["rows"]
        .as_array()
        .into_iter()
        .flatten()
        .filter(|row| name.is_none_or(|it| row["name"] == it));
    rows.flat_map(|row| columns.iter().map(|column| number(&row[column]))).sum()
}

fn show_change(what: &str, count: f64, base: f64, target: &str) {
    show(what, &format!("{:+.1}% ({count}, {base})", 100.0 * (count / base - 1.0)), target);
}
