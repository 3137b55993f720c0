//! The names of code that is compiled while a program runs.

use std::fs;
use std::path::Path;

use super::{by_reads, line_of};
use crate::program::api::java_program;
use crate::support::{Capture, Case, Need, cases, hmtt, source, succeeds};

pub fn cases() -> Vec<Case> {
    cases![
        the_java_walks_slow_loop_is_named_by_its_line:
            [Need::Program("javac"), Need::Guest("6.1"), Need::Seconds(60)],
        nodes_code_is_named_by_its_perf_map: [Need::Program("node"), Need::Guest("6.1"), Need::Seconds(40)],
    ]
}

fn the_java_walks_slow_loop_is_named_by_its_line(folder: &Path) {
    let program = java_program(folder, "examples/Walk.java").join(" ");
    let words = format!("--machine simple --llc 1M --only columns -- java -Xmx64m {program} 20000");
    let capture = Capture::of(folder, "cap", &words);
    let line = line_of("examples/Walk.java", "for (long[] row : grid) sum");
    for (key, name) in [
        ("line", format!("Walk.sumByColumns (Walk.java:{line})")),
        ("symbol", "Walk.sumByColumns".into()),
    ] {
        let rows = by_reads(&capture, &format!("report --region columns --by {key}"));
        let all: f64 = rows.iter().map(|(_, reads)| reads).sum();
        assert!(rows[0].0 == name && rows[0].1 > 0.7 * all, "{rows:?}");
    }
    let listing = succeeds(hmtt().arg("source").arg(&capture.0).arg(source("examples/Walk.java")));
    assert!(listing.contains("for (long[] row : grid) sum += row[column];"), "{listing}");
}

fn nodes_code_is_named_by_its_perf_map(folder: &Path) {
    fs::copy(source("cli/tests/system/languages/columns.js"), folder.join("columns.js")).unwrap();
    let capture = Capture::of(
        folder,
        "cap",
        "--machine simple --llc 1M -- node --perf-basic-prof columns.js",
    );
    for key in ["line", "symbol"] {
        let rows = by_reads(&capture, &format!("report --process node --by {key}"));
        let own = rows
            .iter()
            .filter(|(name, _)| name.contains("sumByColumns") && name.contains("columns.js:1"));
        let reads: f64 = own.map(|(_, reads)| reads).sum();
        // The rest is read before the function has been compiled.
        assert!((0.7..1.05).contains(&(reads / (12 << 17) as f64)), "{:?}", &rows[..10]);
    }
}
