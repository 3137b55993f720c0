//! A capture of each released format version. The fixtures never change.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Deserializer, Value};

use super::ask;
use crate::samples;
use crate::support::{Case, cases, hmtt, json, source, succeeds};

pub fn cases() -> Vec<Case> {
    cases![
        a_capture_of_format_1_opens_whole,
        a_real_capture_of_format_1_gives_the_answers_that_it_gave,
        a_real_capture_of_format_2_gives_the_answers_and_details_that_it_gave,
        a_real_capture_of_format_3_gives_the_answers_that_it_gave,
        a_real_capture_of_format_4_gives_the_answers_that_it_gave,
        a_capture_keeps_its_machine_and_its_stalls,
        a_capture_keeps_which_part_was_traced,
        a_capture_keeps_the_kernels_names_and_its_scores,
    ]
}

/// Reading a fixture's own capture would change its index in the source tree.
fn copy(name: &str, folder: &Path) -> (PathBuf, PathBuf) {
    let (fixture, capture) = (source(&format!("cli/tests/fixtures/{name}")), folder.join(name));
    succeeds(Command::new("cp").arg("-r").arg(fixture.join("capture")).arg(&capture));
    (fixture, capture)
}

fn values(text: &str) -> Value {
    Deserializer::from_str(text).into_iter::<Value>().map(Result::unwrap).collect()
}

/// `printed` is as `known`, but for fields that were added.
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

/// Released versions left rows of one name, pid and size in the order of chance.
fn order_twins(answer: &mut Value) {
    let size = |row: &Value| Some(row["reads"].as_u64()? + row["writes"].as_u64()?);
    let Some(rows) = answer.get_mut("rows").and_then(Value::as_array_mut) else { return };
    let are_twins = |one: &Value, other: &Value| {
        (&one["name"], &one["pid"], size(one)) == (&other["name"], &other["pid"], size(other))
    };
    rows.chunk_by_mut(are_twins).for_each(|twins| twins.sort_by_key(|row| row["reads"].as_u64()));
}

/// Asks what `fixtures/print.sh` asked when the capture was made. `correct` gets each answer of
/// that time, with the key of its report, and puts right what has been put right since.
fn assert_answers_are_kept(name: &str, folder: &Path, correct: impl Fn(&mut Value, Option<&str>)) {
    let (fixture, capture) = copy(name, folder);
    let check = |file: &str, words: &[&str], key| {
        let known = fs::read(fixture.join(format!("printed/{file}.zst"))).unwrap();
        let mut known = values(str::from_utf8(&zstd::decode_all(&known[..]).unwrap()).unwrap());
        correct(&mut known[0], key);
        let mut printed = values(&succeeds(hmtt().args(words).arg(&capture)));
        [&mut known[0], &mut printed[0]].into_iter().for_each(order_twins);
        assert_contains(&printed, &known, file);
    };
    for key in "process thread mapping object site region function page source".split(' ') {
        check(&format!("report-{key}.json"), &["report", "--by", key, "--json"], Some(key));
    }
    let has_details = fixture.join("capture/uses-000000.seg").exists();
    let has_programs = fixture.join("printed/report-program.json.zst").exists();
    let later_keys = ["line", "symbol", "field"].into_iter().filter(|_| has_details);
    for key in later_keys.chain(has_programs.then_some("program")) {
        check(&format!("report-{key}.json"), &["report", "--by", key, "--json"], Some(key));
    }
    check("info.json", &["info", "--json"], None);
    check("locks.json", &["analyze", "locks", "--json"], None);
    check("events.jsonl", &["events"], None);
}

/// `fixtures/bank.c` under `hmtt run --truth --llc 512K`, with the index of that release.
fn a_real_capture_of_format_1_gives_the_answers_that_it_gave(folder: &Path) {
    assert_answers_are_kept("format-1-bank", folder, |known, key| {
        give_bank_its_ambiguous_reads(known, key);
        score_the_ambiguous_writes_as_right(known);
    });
    let by_cgroup = json(&mut ask("report", &folder.join("format-1-bank"), &["--by", "cgroup"]));
    let rows = by_cgroup["rows"].as_array().unwrap();
    assert!(rows.iter().all(|row| row["name"].as_str().unwrap().starts_with('[')), "{by_cgroup}");
    assert!(by_cgroup["unsure"].as_u64() >= by_cgroup["trust"]["attributed"].as_u64());
}

/// Four reads went to one of several anonymous pages of `bank`. The release called them ambiguous,
/// though only their address is in doubt.
fn give_bank_its_ambiguous_reads(known: &mut Value, key: Option<&str>) {
    const READS: u64 = 4;
    const PID: u32 = 123;

    let add = |count: &mut Value| *count = (count.as_u64().unwrap() + READS).into();
    if let Some(trust) = known.get_mut("trust").filter(|trust| trust["ambiguous"] == READS) {
        trust["ambiguous"] = 0.into();
        add(&mut trust["attributed"]);
    }
    let Some(key) = key else { return };
    let rows = known["rows"].as_array_mut().unwrap();
    let ambiguous = rows.iter().position(|row| row["name"] == "[ambiguous]").unwrap();
    let name = match key {
        "process" => "bank",
        "thread" => "bank (thread 123)",
        "mapping" | "object" | "site" => "[anon]",
        "region" | "function" => "[none]",
        "source" => "cpu",
        _ => {
            rows[ambiguous]["name"] = "[one of several]".into();
            rows[ambiguous]["pid"] = PID.into();
            return;
        }
    };
    rows.remove(ambiguous);
    add(
        &mut rows.iter_mut().find(|row| row["name"] == name && row["pid"] == PID).unwrap()["reads"],
    );
}

/// Thirty writes were called the tracer's, which they were. The release scored that as ambiguous.
fn score_the_ambiguous_writes_as_right(known: &mut Value) {
    for class in ["", "/private", "/shared", "/reused"] {
        if let Some(counts) = known.pointer_mut(&format!("/accuracy/writes{class}")) {
            counts["right"] = counts["checked"].clone();
            counts["ambiguous"] = 0.into();
        }
    }
}

/// The page faults of `fixtures/bank.c`, sampled by perf and joined with `hmtt record`.
/// `samples.txt` is what `perf script -F cpu,misc,period,addr,ip` listed.
fn a_real_capture_of_format_2_gives_the_answers_and_details_that_it_gave(folder: &Path) {
    assert_answers_are_kept("format-2-bank", folder, |_, _| ());
    let listed = fs::read_to_string(source("cli/tests/fixtures/format-2-bank/samples.txt"));
    let expected = samples::listed_details(&listed.unwrap());
    assert_eq!(samples::stored_details(&folder.join("format-2-bank")), expected);
}

/// `fixtures/bank.c` under `hmtt run --llc 1M`.
fn a_real_capture_of_format_3_gives_the_answers_that_it_gave(folder: &Path) {
    assert_answers_are_kept("format-3-bank", folder, |_, _| ());
}

/// The same, with details.
fn a_real_capture_of_format_4_gives_the_answers_that_it_gave(folder: &Path) {
    assert_answers_are_kept("format-4-bank", folder, |_, _| ());
}

/// The same, under `--machine server --llc 2M`.
fn a_capture_keeps_its_machine_and_its_stalls(folder: &Path) {
    assert_answers_are_kept("format-4-machine", folder, |_, _| ());
    let capture = folder.join("format-4-machine");
    assert!(succeeds(hmtt().arg("info").arg(&capture)).contains("server: 2.8 GHz"));
    assert_eq!(
        json(hmtt().args(["analyze", "rows"]).arg(&capture))["channels"].as_array().unwrap().len(),
        8
    );
}

/// Of `--only work -- hmtt region work -- ./bank`.
fn a_capture_keeps_which_part_was_traced(folder: &Path) {
    assert_answers_are_kept("format-4-part", folder, |_, _| ());
    let capture = folder.join("format-4-part");
    assert!(succeeds(hmtt().arg("info").arg(&capture)).contains("the region \"work\""));
    assert!(succeeds(&mut ask("report", &capture, &["--region", "work"])).contains("bank"));
}

/// Of `--truth --machine simple -- ./bank`.
fn a_capture_keeps_the_kernels_names_and_its_scores(folder: &Path) {
    assert_answers_are_kept("format-4-kernel", folder, |_, _| ());
    let capture = folder.join("format-4-kernel");
    assert!(succeeds(&mut ask("report", &capture, &["--by", "site"])).contains("[slab] "));
}

/// It is made up, and has every kind of event.
fn a_capture_of_format_1_opens_whole(folder: &Path) {
    let (fixture, capture) = copy("format-1", folder);
    let expected = |name| fs::read_to_string(fixture.join(name)).unwrap();

    let events = succeeds(&mut ask("events", &capture, &[]));
    assert_contains(&values(&events), &values(&expected("events.jsonl")), "events");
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
