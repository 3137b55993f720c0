//! Each analysis on made-up captures whose answers follow from how they were made.

mod cache;
mod dma;
mod dramsim3;
mod filters;
mod keys;
mod locks;
mod meters;
mod phases;
mod placement;
mod power;
mod rows;
mod sharing;
mod tlb;

use hmtt_analysis::questions::{self as asked, Memory};
use hmtt_analysis::{Grouping, Question, answer};
use hmtt_annotate::synthetic::{Synthetic, Task};
use hmtt_annotate::{Filter, Key, Options};
use hmtt_machine::dram::PagePolicy;
use serde_json::Value;

const MIB: u64 = 1 << 20;

/// A question, or the name of one that is to have its default options.
trait Ask {
    fn question(self) -> Question;
}

impl Ask for Question {
    fn question(self) -> Question {
        self
    }
}

impl Ask for &str {
    fn question(self) -> Question {
        Question::defaults().into_iter().find(|question| question.name() == self).unwrap()
    }
}

fn ask_with(
    machine: &Synthetic,
    options: &Options,
    grouping: Grouping,
    question: impl Ask,
) -> Result<Value, String> {
    let trace = machine.trace(options).unwrap();
    let findings = answer(&trace, &[question.question()], grouping).unwrap().0.remove(0);
    findings
        .map(|findings| serde_json::to_value(findings).unwrap())
        .map_err(|error| error.to_string())
}

fn try_ask(machine: &Synthetic, filter: Filter, question: impl Ask) -> Result<Value, String> {
    ask_with(machine, &Options { filter, ..Options::default() }, Grouping::Objects, question)
}

fn ask(machine: &Synthetic, question: impl Ask) -> Value {
    try_ask(machine, Filter::default(), question).unwrap()
}

fn ask_by(machine: &Synthetic, key: Key, question: impl Ask) -> Value {
    ask_with(machine, &Options::default(), Grouping::ByAndObjects(key.into()), question).unwrap()
}

fn cache_of(size: u64) -> Question {
    asked::cache::Options { llc: Some(size), ways: None }.into()
}

fn fast_tier_of(size: u64) -> Question {
    asked::placement::Options { fast: size, ..Default::default() }.into()
}

fn pages(policy: PagePolicy) -> Memory {
    Memory { page_policy: Some(policy), ..Memory::default() }
}

fn during(region: &str) -> Filter {
    Filter { during: Some(region.into()), ..Filter::default() }
}

fn only_pid(pid: u32) -> Filter {
    Filter { pids: vec![pid], ..Filter::default() }
}

fn from_now(machine: &Synthetic) -> Filter {
    Filter { from: Some(std::time::Duration::from_nanos(machine.cycle)), ..Filter::default() }
}

/// The first row of a table whose `column` starts with `text`.
fn row<'a>(table: &'a Value, column: &str, text: &str) -> &'a Value {
    let matches = |row: &&Value| row[column].as_str().is_some_and(|cell| cell.starts_with(text));
    table
        .as_array()
        .unwrap()
        .iter()
        .find(matches)
        .unwrap_or_else(|| panic!("no {text} in {table:#}"))
}

#[track_caller]
fn assert_near(value: &Value, expected: f64, tolerance: f64) {
    let value = value.as_f64().unwrap_or_else(|| panic!("{value} is no number"));
    assert!((value - expected).abs() <= tolerance * expected.abs(), "{value} is not {expected}");
}

const VIRTUAL: u64 = 0x7f00_0000_0000;

/// A named object at `VIRTUAL + paddr`.
fn object(machine: &mut Synthetic, task: Task, name: &str, paddr: u64, size: u64) {
    machine.map(task, VIRTUAL + paddr, paddr, size);
    machine.name_range(task, VIRTUAL + paddr, size, name);
    machine.clock();
}

fn lines(paddr: u64, size: u64) -> impl Iterator<Item = u64> {
    (paddr..paddr + size).step_by(64)
}

fn sweep(machine: &mut Synthetic, paddr: u64, size: u64, passes: u32) {
    (0..passes).flat_map(|_| lines(paddr, size)).for_each(|line| machine.read(line));
}

#[test]
fn an_analysis_without_its_data_says_what_records_it() {
    let machine = Synthetic::default();
    for (question, remedy) in [
        ("rows", "hmtt run"),
        ("cache", "hmtt run"),
        ("tlb", "--tlb"),
        ("locks", "--heap shim"),
        ("dma", "--disk"),
        ("power", "hmtt run"),
        ("placement", "hmtt run"),
        ("phases", "hmtt run"),
        ("sharing", "hmtt record"),
    ] {
        let error = try_ask(&machine, Filter::default(), question).unwrap_err();
        assert!(error.contains(remedy), "{question}: {error}");
    }
}

#[test]
fn one_pass_gives_the_answers_of_separate_passes() {
    let mut machine = Synthetic::default();
    let task = machine.process(10, "program");
    object(&mut machine, task, "array", 16 * MIB, MIB);
    sweep(&mut machine, 16 * MIB, MIB, 2);
    let questions = Question::defaults();
    let (answers, trust) =
        answer(&machine.trace(&Options::default()).unwrap(), &questions, Grouping::Objects)
            .unwrap();
    assert_eq!(trust.accesses, 2 * MIB / 64);
    for (question, together) in questions.iter().zip(answers) {
        let together = together.map(|findings| serde_json::to_value(findings).unwrap());
        assert_eq!(together.ok(), try_ask(&machine, Filter::default(), question.name()).ok());
    }
}

#[test]
fn small_objects_are_counted_with_their_site() {
    let mut machine = Synthetic::default();
    let task = machine.process(10, "program");
    machine.map(task, VIRTUAL, MIB, 4096);
    let stack = machine.stack(&["new_node"]);
    lines(VIRTUAL, 4096).for_each(|vaddr| machine.alloc(task, vaddr, 64, stack));
    machine.clock();
    sweep(&mut machine, MIB, 4096, 1);
    let objects = &ask(&machine, "cache")["objects"];
    assert_eq!(row(objects, "object", "[objects from new_node")["misses"], 64);
}
