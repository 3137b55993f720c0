//! Each analysis on its example, whose opening comment says why the answer is what it is.

mod cuts;
mod devices;
mod memory;
mod options;
mod threads;

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use serde_json::Value;

use self::devices::*;
use self::memory::*;
use self::threads::*;
use crate::support::{Case, Need, cases, compile, hmtt, json, source, succeeds};

const GUEST: Need = Need::Guest("6.1");
const MIB: f64 = (1 << 20) as f64;

pub fn cases() -> Vec<Case> {
    let mut cases = cases![
        aligned_arrays_conflict_and_shifted_ones_hit: [GUEST],
        capacity_conflict_and_cold_misses_are_told_apart: [GUEST],
        small_pages_are_walked_in_order_and_huge_ones_are_not: [GUEST],
        walks_without_the_model_are_called_the_kernels: [GUEST],
        opening_rows_costs_the_energy_that_the_datasheet_gives: [GUEST],
        the_hot_arrays_belong_in_the_fast_tier: [GUEST],
        three_loops_are_three_phases: [GUEST],
        the_holder_blocks_the_waiter_and_the_inversion_is_found: [GUEST],
        the_producer_talks_to_the_consumer_and_the_loner_to_nobody: [GUEST],
        a_child_is_charged_for_its_use_of_an_inherited_object,
        two_captures_of_one_clock_are_no_further_apart_than_stated: [GUEST],
        the_disk_moves_as_many_bytes_as_were_asked_for: [GUEST],
    ];
    cases.extend(cuts::cases());
    cases.extend(options::cases());
    cases
}

fn build(folder: &Path, example: &str) -> PathBuf {
    // Cargo builds the library beside the tests.
    let library = std::env::current_exe().unwrap().with_file_name("libhmtt_api.a");
    let flags = [Path::new("-I"), &source("hmtt-api/include"), &library];
    compile(folder, &format!("examples/analyses/{example}.c"), &flags)
}

/// An example that has run under the virtual card.
struct Traced {
    name: &'static str,
    capture: PathBuf,
    output: String,
}

impl Traced {
    fn new(folder: &Path, name: &'static str, flags: &[&str]) -> Self {
        let (program, capture) = (build(folder, name), folder.join("capture"));
        let mut run = hmtt();
        run.current_dir(folder).args(["run", "--llc", "256K", "-o"]).arg(&capture).args(flags);
        Self { name, capture, output: succeeds(run.arg("--").arg(program)) }
    }

    /// Flags that leave out the start-up and the kernel, both of which depend on the host.
    fn after_naming(&self, array: &str) -> [String; 2] {
        let events = succeeds(hmtt().arg("events").arg(&self.capture));
        let mut events = events.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        let naming =
            events.find(|event| event["kind"] == "name_range" && event["name"] == array).unwrap();
        [format!("--from={}ns", naming["time_ns"]), format!("--pid={}", naming["pid"])]
    }

    /// With the analysis that the example is named after.
    fn analyze(&self, flags: &[&str]) -> Value {
        json(hmtt().args(["analyze", self.name]).arg(&self.capture).args(flags))
    }
}

/// The rows of a table whose `column` starts with `text`.
fn rows<'a>(table: &'a Value, column: &str, text: &str) -> Vec<&'a Value> {
    let matches = |row: &&Value| row[column].as_str().is_some_and(|cell| cell.starts_with(text));
    table.as_array().unwrap().iter().filter(matches).collect()
}

#[track_caller]
fn row<'a>(table: &'a Value, column: &str, text: &str) -> &'a Value {
    let Some(row) = rows(table, column, text).first().copied() else {
        panic!("no {column} {text} in {table:#}");
    };
    row
}

#[track_caller]
fn object<'a>(result: &'a Value, name: &str) -> &'a Value {
    row(&result["objects"], "object", name)
}

#[track_caller]
fn assert_within(row: &Value, column: &str, range: RangeInclusive<f64>) {
    let within = row[column].as_f64().is_some_and(|value| range.contains(&value));
    assert!(within, "{column} is not in {range:?}: {row:#}");
}

#[track_caller]
fn assert_near(row: &Value, column: &str, expected: f64, tolerance: f64) {
    assert_within(row, column, expected * (1.0 - tolerance)..=expected * (1.0 + tolerance));
}
