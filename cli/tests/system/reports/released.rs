//! A capture of each released format version, with every kind of event. The fixtures never change.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

use super::ask;
use crate::support::{json, source, succeeds};

pub fn a_capture_of_format_1_opens_whole(folder: &Path) {
    let (fixture, capture) = (source("cli/tests/fixtures/format-1"), folder.join("capture"));
    // Reading it would leave an index in the source tree.
    succeeds(Command::new("cp").arg("-r").arg(fixture.join("capture")).arg(&capture));
    let expected = |name| fs::read_to_string(fixture.join(name)).unwrap();

    let (events, known) = (succeeds(&mut ask("events", &capture, &[])), expected("events.jsonl"));
    assert_eq!(events.lines().count(), known.lines().count());
    for pair in events.lines().zip(known.lines()) {
        let [event, known] =
            [pair.0, pair.1].map(|line| serde_json::from_str::<Value>(line).unwrap());
        // A later release may add fields.
        assert!(
            known.as_object().unwrap().iter().all(|(key, value)| &event[key] == value),
            "{pair:?}"
        );
    }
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
