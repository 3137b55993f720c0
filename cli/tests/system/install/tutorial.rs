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
    // What it shows of the output is what is printed, but for the figures.
    let words = |text: &str| {
        Vec::from_iter(text.split_whitespace().filter(|it| !it.contains(char::is_numeric)))
            .join(" ")
    };
    for shown in page.split("```").filter_map(|block| block.strip_prefix("text\n")) {
        assert!(words(&output).contains(&words(shown)), "{shown}\n{output}");
    }
    assert!(output.contains("Nothing to fix") && output.ends_with("status 3.\n"), "{output}");

    for (capture, reads) in [("slow", 8_500_000..9_100_000), ("fast", 1_000_000..1_200_000)] {
        let report = json(hmtt().args(["report", capture, "--by", "site"]).current_dir(folder));
        let table = &report["rows"][0];
        assert!(
            table["name"] == "main (means.c:8)"
                && reads.contains(&table["reads"].as_u64().unwrap()),
            "{table}"
        );
    }
}
