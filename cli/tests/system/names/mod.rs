//! The names of sites. Each program allocates an object of its own size, in a function that was
//! named when it was compiled.

mod build_ids;
mod debug_files;
mod files;

use std::collections::BTreeMap;
use std::fs;
use std::ops::Range;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::support::{Case, compile, hmtt, source, succeeds};

const HERE: &str = "cli/tests/system/names";
const SIZES: Range<u64> = 77_001..77_100;

pub fn cases() -> Vec<Case> {
    [build_ids::cases, debug_files::cases, files::cases]
        .into_iter()
        .flat_map(|cases| cases())
        .collect()
}

/// Builds `site.c` as `file`.
fn build(folder: &Path, file: &str, function: &str, flags: &[&str]) {
    let name = format!("-DNAME={function}");
    let built = compile(folder, &format!("{HERE}/site.c"), &[&[&*name], flags].concat());
    fs::rename(built, folder.join(file)).unwrap();
}

/// The full name of the site in `site.c`.
fn at_line(function: &str) -> String {
    let text = fs::read_to_string(source(&format!("{HERE}/site.c"))).unwrap();
    let line = text.lines().position(|line| line.ends_with("// the site")).unwrap() + 1;
    format!("{function} (site.c:{line})")
}

/// `hmtt COMMAND -o capture` in `folder`, whatever servers the user has set.
fn tracer(folder: &Path, command: &str) -> Command {
    let mut tracer = hmtt();
    tracer.args([command, "-o", "capture"]).current_dir(folder).env_remove("DEBUGINFOD_URLS");
    tracer
}

/// The sites of the objects, by their sizes. Removes the capture.
fn sites(folder: &Path) -> Vec<String> {
    let events = succeeds(hmtt().arg("events").arg(folder.join("capture")));
    fs::remove_dir_all(folder.join("capture")).unwrap();
    let objects = events.lines().filter(|line| line.contains(r#""kind":"alloc""#));
    let objects = objects.map(|line| serde_json::from_str::<Value>(line).unwrap());
    let sites: BTreeMap<u64, String> = objects
        .map(|it| (it["size"].as_u64().unwrap(), it["site"].as_str().unwrap_or("").into()))
        .collect();
    sites.range(SIZES).map(|(_, site)| site.clone()).collect()
}
