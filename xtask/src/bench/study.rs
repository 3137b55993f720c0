//! Real programs under the virtual card: the row misses and top objects of each.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::Value;

use super::{Bench, show};
use crate::{install, shell};

const TOP: usize = 4;
const JAVA: [&str; 4] =
    ["java", "-Xmx512m", "-XX:+UseSerialGC", "--add-opens=java.base/sun.nio.ch=ALL-UNNAMED"];

pub fn run(bench: &Bench) -> Result<()> {
    install::packages(&["default-jdk-headless", "python3-venv", "redis-server", "sqlite3"])?;
    let examples = shell::root().join("examples/study");
    for name in ["sqlite", "redis"] {
        study(bench, name, &[&examples.join(format!("{name}.sh")).to_string_lossy()])?;
    }

    let find = "import pyspark; print(pyspark.__path__[0], end='/jars/*')";
    let python = install::python_environment()?.join("python3");
    let jars = shell::output(Command::new(python).args(["-c", find]))?;
    shell::run(Command::new("hmtt-api/install.sh").arg("--java").arg(bench.scratch))?;
    let mut javac = Command::new("javac");
    javac.args(["-proc:none", "-cp", &jars, "-d"]).arg(bench.scratch);
    shell::run(javac.args(["Words.java", "SparkWords.java"]).current_dir(examples))?;
    let agent = format!("-agentpath:{}/lib/libhmtt_java.so", bench.scratch.display());
    for (class, path) in [("Words", ".".into()), ("SparkWords", format!(".:{jars}"))] {
        let capture = study(bench, class, &[&JAVA[..], &[&agent, "-cp", &path, class]].concat())?;
        show_areas(bench, &capture)?;
        let regions = bench.ask(&["report", "--by", "region"], &capture)?;
        let reads = |is_wanted: &dyn Fn(&Value) -> bool| -> f64 {
            let rows = regions["rows"].as_array().into_iter().flatten();
            rows.filter(|row| is_wanted(row)).filter_map(|row| row["reads"].as_f64()).sum()
        };
        let collector = reads(&|row| row["name"] == "garbage collection");
        let share = 100.0 * collector / reads(&|row| !row["pid"].is_null());
        show("  the collector's share of the JVM's reads", &format!("{share:.1}%"), "");
    }
    Ok(())
}

fn study(bench: &Bench, name: &str, program: &[&str]) -> Result<std::path::PathBuf> {
    let capture = bench.trace_plainly(&["--blind", "--machine", "simple"], program)?;
    show(name, &bench.ask(&["info"], &capture)?["trust"]["accesses"].to_string(), "");
    let rows = bench.ask(&["analyze", "rows"], &capture)?;
    let count = |field: &str| rows[field].as_f64().context("`hmtt analyze rows` gave no counts");
    let misses = count("conflicts")? + count("empty")?;
    show("  row misses", &format!("{:.1}%", 100.0 * misses / (misses + count("hits")?)), "");
    show_top(bench, &capture)?;
    Ok(capture)
}

fn show_areas(bench: &Bench, capture: &Path) -> Result<()> {
    let report = bench.ask(&["report", "--by", "object"], capture)?;
    for area in ["Java heap", "Java code cache", "Java metaspace"] {
        let rows = report["rows"].as_array().into_iter().flatten();
        let count = rows.filter(|row| row["name"] == area).map(accesses).sum();
        show(&format!("  {area}"), &share(&report, count), "");
    }
    Ok(())
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or(0.0)
}

fn accesses(row: &Value) -> f64 {
    number(&row["reads"]) + number(&row["writes"])
}

fn share(report: &Value, count: f64) -> String {
    format!("{:.1}%", 100.0 * count / number(&report["trust"]["accesses"]))
}

fn show_top(bench: &Bench, capture: &Path) -> Result<()> {
    let report = bench.ask(&["report", "--by", "site"], capture)?;
    let rows = report["rows"].as_array().into_iter().flatten();
    for row in rows.filter(|row| !row["pid"].is_null()).take(TOP) {
        let name = row["name"].as_str().unwrap_or_default().escape_debug();
        show(&format!("  {name}"), &share(&report, accesses(row)), "");
    }
    for class in ["kernel", "tracer"] {
        show(&format!("  [{class}]"), &share(&report, number(&report["trust"][class])), "");
    }
    Ok(())
}
