//! The manual's tutorial, as it is written.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use crate::support::{HMTT, hmtt, json, source, succeeds};

pub fn the_tutorial_finds_and_fixes_the_slow_loop(folder: &Path) {
    let page = fs::read_to_string(source("docs/tutorial.md")).unwrap();
    let script: String = page.split("```").filter_map(|block| block.strip_prefix("sh\n")).collect();
    let path =
        format!("{}:{}", Path::new(HMTT).parent().unwrap().display(), env::var("PATH").unwrap());
    let output =
        succeeds(Command::new("sh").args(["-ec", &script]).env("PATH", path).current_dir(folder));
    assert!(output.lines().any(|line| line.contains("total") && line.contains("less")), "{output}");

    for (capture, reads) in [("slow", 1_200_000..1_450_000), ("fast", 150_000..311_000)] {
        let report = json(hmtt().args(["report", capture, "--by", "site"]).current_dir(folder));
        let rows = report["rows"].as_array().unwrap();
        let table = rows.iter().find(|row| row["name"] == "main (means.c:7)").unwrap();
        assert!(reads.contains(&table["reads"].as_u64().unwrap()), "{table}");
    }
}
