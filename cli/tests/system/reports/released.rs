//! A capture of each released format version. The fixtures never change.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Deserializer, Value};

use super::ask;
use crate::support::{Case, cases, hmtt, json, source, succeeds};

pub fn cases() -> Vec<Case> {
    cases![
        a_capture_of_format_1_opens_whole,
        a_real_capture_of_format_1_gives_the_answers_that_it_gave,
    ]
}

/// Reading a fixture's own capture would change its index in the source tree.
fn copy(name: &str, folder: &Path) -> (PathBuf, PathBuf) {
    let (fixture, capture) = (source(&format!("cli/tests/fixtures/{name}")), folder.join(name));
    succeeds(Command::new("cp").arg("-r").arg(fixture.join("capture")).arg(&capture));
    (fixture, capture)
}

/// Each of the JSON values in `printed` is as in `known`, but for fields that were added.
fn assert_same(printed: &str, known: &str, what: &str) {
    let values = |text| Deserializer::from_str(text).into_iter().map(Result::unwrap).collect();
    assert_contains(&Value::Array(values(printed)), &Value::Array(values(known)), what);
}

fn assert_contains(printed: &Value, known: &Value, place: &str) {
    match (printed, known) {
        (Value::Object(printed), Value::Object(known)) => {
            for (key, known) in known {
                let printed = printed.get(key).unwrap_or_else(|| panic!("{place} lacks {key}"));
                assert_contains(printed, known, &format!("{place}.{key}"));
            }
        }
        (Value::Array(printed), Value::Array(known)) => {
            for (number, (printed, known)) in printed.iter().zip(known).enumerate() {
                assert_contains(printed, known, &format!("{place}[{number}]"));
            }
            assert_eq!(printed.len(), known.len(), "the length of {place}");
        }
        _ => assert_eq!(printed, known, "{place}"),
    }
}

/// Asks what `fixtures/print.sh` asked of the release that made the capture.
fn assert_answers_are_kept(name: &str, folder: &Path) {
    let (fixture, capture) = copy(name, folder);
    let check = |file: &str, words: &[&str]| {
        let known = fs::read(fixture.join(format!("printed/{file}.zst"))).unwrap();
        let known = String::from_utf8(zstd::decode_all(&known[..]).unwrap()).unwrap();
        assert_same(&succeeds(hmtt().args(words).arg(&capture)), &known, file);
    };
    for key in "process thread mapping object site region function page source".split(' ') {
        check(&format!("report-{key}.json"), &["report", "--by", key, "--json"]);
    }
    check("info.json", &["info", "--json"]);
    check("locks.json", &["analyze", "locks", "--json"]);
    check("events.jsonl", &["events"]);
}

/// `fixtures/bank.c` under `hmtt run --truth --llc 512K`, with the index of that release.
fn a_real_capture_of_format_1_gives_the_answers_that_it_gave(folder: &Path) {
    assert_answers_are_kept("format-1-bank", folder);
}

/// It is made up, and has every kind of event.
fn a_capture_of_format_1_opens_whole(folder: &Path) {
    let (fixture, capture) = copy("format-1", folder);
    let expected = |name| fs::read_to_string(fixture.join(name)).unwrap();

    assert_same(&succeeds(&mut ask("events", &capture, &[])), &expected("events.jsonl"), "events");
    let accesses = expected("accesses.csv");
    let columns = accesses.lines().next().unwrap();
    assert_eq!(
        succeeds(&mut ask("export", &capture, &["--format", "csv", "--columns", columns])),
        accesses
    );
    let info = json(&mut ask("info", &capture, &[]));
    assert_eq!((&info["damage"][0], &info["trust"]["finished"]), (&Value::Null, &true.into()));
    assert_eq!(info["trust"]["lost_records"], 3);
}
