//! Lines, symbols and fields, of real programs whose answers follow from their source.

mod fields;
mod lines;
mod outputs;
mod samples;
mod threads;

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::support::{Case, Need, hmtt, json, source, succeeds};

const GUEST: Need = Need::Guest("6.1");
const FOLDER: &str = "cli/tests/system/code";

pub fn cases() -> Vec<Case> {
    let areas = [fields::cases, lines::cases, outputs::cases, samples::cases, threads::cases];
    areas.into_iter().flat_map(|cases| cases()).collect()
}

/// Copies one of this folder's files into `folder`, and builds it there with `command`.
fn build(folder: &Path, file: &str, command: &str) {
    if !folder.join(file).exists() {
        fs::copy(source(FOLDER).join(file), folder.join(file)).unwrap();
    }
    succeeds(Command::new("sh").args(["-c", &format!("{command} {file}")]).current_dir(folder));
}

/// Traces a script into `cap`, behind a cache that each of the programs overflows.
fn trace(folder: &Path, flags: &[&str], script: &str) {
    let mut command = hmtt();
    command.current_dir(folder).args(["run", "-o", "cap", "--llc", "512K"]).args(flags);
    succeeds(command.args(["--", "sh", "-c", script]));
}

fn ask(folder: &Path, words: &str) -> Command {
    let mut command = hmtt();
    command.current_dir(folder).args(words.split(' '));
    command
}

fn rows(folder: &Path, keys: &str) -> Vec<Value> {
    let report = json(&mut ask(folder, &format!("report cap --by {keys}")));
    report["rows"].as_array().unwrap().clone()
}

fn name<'a>(row: &'a Value, key: &str) -> &'a str {
    row["names"][key].as_str().unwrap()
}

fn reads<'a>(rows: impl IntoIterator<Item = &'a Value>) -> u64 {
    rows.into_iter().map(|row| row["reads"].as_u64().unwrap()).sum()
}

/// `FILE:N`, for the line that has this text.
fn place(file: &str, text: &str) -> String {
    let code = fs::read_to_string(source(FOLDER).join(file)).unwrap();
    format!("{file}:{}", 1 + code.lines().position(|line| line.contains(text)).unwrap())
}
