//! `hmtt compare --fail-above`, on builds of one program.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::support::{Capture, hmtt, succeeds};

const PROGRAM: &str = "#include <stdlib.h>
static void walk(volatile char *bytes, int passes) {
    while (passes--) for (int at = 0; at < 4 << 20; at += 64) bytes[at]++;
}
int main(void) {
    char *steady = calloc(4 << 20, 1);
    char *growing = calloc(4 << 20, 1);
    walk(steady, 2);
    walk(growing, PASSES);
}";

fn build(folder: &Path, head: &str) {
    fs::write(folder.join("job.c"), format!("{head}\n{PROGRAM}")).unwrap();
    succeeds(Command::new("cc").args(["-O1", "-g", "job.c", "-o", "job"]).current_dir(folder));
}

fn trace(folder: &Path, name: &str, head: &str, flags: &str) -> Capture {
    build(folder, head);
    Capture::of(folder, name, &format!("--deterministic {flags} -- ./job"))
}

/// The status, and all that it has printed.
fn compare(folder: &Path, words: &str) -> (i32, String) {
    let output = hmtt().arg("compare").args(words.split(' ')).current_dir(folder).output().unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
    )
}

pub fn a_gate_fails_growth_and_passes_moved_lines(folder: &Path) {
    let base = trace(folder, "base", "#define PASSES 2", "--llc 1M");
    trace(folder, "moved", "\n#define PASSES 2", "--llc 1M");
    trace(folder, "grown", "\n#define PASSES 6", "--llc 1M");
    trace(folder, "other", "#define PASSES 2", "--llc 2M");
    for (file, words) in [
        ("site.json", "--by site --top 5"),
        ("line.json", "--by site,line"),
        ("object.json", "--by object"),
    ] {
        fs::write(folder.join(file), base.text(&format!("report --json {words}"))).unwrap();
    }
    let saved = fs::read_to_string(folder.join("site.json")).unwrap();
    assert!(saved.len() < 3000 && saved.contains("[smaller rows]"), "{saved}");
    fs::write(folder.join("windows"), format!("\u{feff}{}", saved.replace('\n', "\r\n"))).unwrap();
    fs::write(folder.join("cut.json"), &saved[..500]).unwrap();
    fs::write(folder.join("old.json"), saved.replace("\"by\"", "\"x\"")).unwrap();
    fs::write(
        folder.join("unfinished.json"),
        saved.replace("\"finished\":true", "\"finished\":false"),
    )
    .unwrap();

    for baseline in ["base", "site.json", "line.json", "windows"] {
        let (status, text) = compare(folder, &format!("{baseline} --with moved --fail-above 0.5%"));
        assert!(status == 0 && text.contains("Passed") && !text.contains("warning"), "{text}");
        let (status, text) = compare(folder, &format!("{baseline} --with grown --fail-above 5%"));
        let named = Vec::from_iter(text.lines().filter(|line| line.contains("has grown from")));
        assert!(status == 3 && named[0].contains("main (job.c:8 → 9)"), "{text}");
        assert!(!named.iter().any(|line| line.contains("job.c:7")), "{text}");
    }
    assert_eq!(compare(folder, "grown --with site.json --fail-above 0").0, 0);
    assert_eq!(compare(folder, "site.json --with grown --fail-above 150%").0, 0);
    let (status, text) = compare(folder, "site.json --with grown --fail-above 5 --json");
    let found: Value = serde_json::from_str(&text).unwrap();
    assert_eq!((status, &found["gate"]["grown"][0]), (3, &"main (job.c:8 → 9)".into()));
    assert_eq!(
        found["total"]["before"]["value"],
        serde_json::from_str::<Value>(&compare(folder, "base --with grown --json").1).unwrap()["total"]
            ["before"]["value"]
    );
    assert!(found["exact"] == true && found["total"]["verdict"] == "more", "{found:#}");

    for (words, cause) in [
        (
            "site.json --with moved --by process",
            "a report by site, and the comparison is by process",
        ),
        (
            "site.json --with other",
            "simple (2 MiB last level), and the baseline has the machine simple (1 MiB",
        ),
        ("base --with other", "2 MiB last level"),
        ("site.json --with moved --process job", "--process job"),
        ("site.json --with moved --metric stall", "no stalls"),
        ("object.json --with moved", "save it by site"),
        ("cut.json --with moved", "cut.json is no report"),
        ("old.json --with moved", "does not name its key"),
        ("site.json --with unfinished.json", "unfinished"),
    ] {
        let (status, text) = compare(folder, &format!("{words} --fail-above 5%"));
        assert!(status == 1 && text.contains(cause), "{words}: {text}");
    }
    assert!(compare(folder, "base --with moved --fail-above 0.05").1.contains("write 0.05% or 5%"));
}

pub fn a_deterministic_run_ignores_unrelated_files(folder: &Path) {
    // Once, as the program's own inode and time are not unrelated.
    build(folder, "#define PASSES 1");
    let accesses = |name| {
        let mut run = hmtt();
        run.args(["run", "-o", name, "--deterministic", "--", "./job"]).env("HMTT_LOG", "debug");
        let output = run.current_dir(folder).output().unwrap();
        let log = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success() && !log.contains("QEMU does not end"), "{log}");
        Capture(folder.join(name)).text("export --format csv --columns op,paddr,pid,vaddr")
    };
    let first = accesses("first");
    for number in 0..300 {
        fs::write(folder.join(format!("unrelated-file-{number}")), "text").unwrap();
        fs::create_dir(folder.join(format!("unrelated-folder-{number}"))).unwrap();
    }
    assert!(first.lines().count() > 10_000 && first == accesses("the-second"));
}
