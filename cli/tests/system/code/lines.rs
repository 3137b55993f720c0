//! `--by line` and `--by symbol`.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

use super::{GUEST, ask, build, name, place, reads, rows, trace};
use crate::support::{Case, Need, cases, json, succeeds};

pub fn cases() -> Vec<Case> {
    cases![
        misses_by_line_agree_with_cachegrind: [GUEST, Need::Program("valgrind"), Need::Seconds(30)],
        any_program_has_as_much_of_a_name_as_its_file_gives: [GUEST, Need::Program("go"), Need::Seconds(40)],
    ]
}

/// By line, the misses of data in the last level.
fn cachegrind(folder: &Path) -> BTreeMap<u32, u64> {
    let caches = ["--I1=32768,8,64", "--D1=32768,8,64", "--LL=524288,16,64"];
    let mut command = Command::new("valgrind");
    command
        .args(["--tool=cachegrind", "--cache-sim=yes", "--cachegrind-out-file=counts"])
        .args(caches);
    succeeds(command.arg("./misses").current_dir(folder));
    let (mut misses, mut is_own, mut columns) = (BTreeMap::new(), false, Vec::new());
    for line in fs::read_to_string(folder.join("counts")).unwrap().lines() {
        let words = Vec::from_iter(line.split_whitespace());
        if line.starts_with("events:") {
            columns = ["DLmr", "DLmw"]
                .map(|it| words.iter().position(|word| *word == it).unwrap())
                .into();
        } else if line.starts_with("fl=") {
            is_own = line.ends_with("misses.c");
        } else if let Some(number) = words.first().and_then(|it| it.parse().ok()).filter(|_| is_own)
        {
            *misses.entry(number).or_default() +=
                columns.iter().map(|&it| words[it].parse::<u64>().unwrap()).sum::<u64>();
        }
    }
    misses
}

fn misses_by_line_agree_with_cachegrind(folder: &Path) {
    build(folder, "misses.c", "cc -O2 -g -o misses");
    trace(folder, &[], "./misses");
    let (theirs, ours) = (cachegrind(folder), rows(folder, "line"));
    let row =
        |place: &str| ours.iter().find(|row| row["name"] == format!("main ({place})")).unwrap();
    let (all, first_touch) = (theirs.values().sum::<u64>(), place("misses.c", "next[i] = "));
    let busy = theirs.iter().map(|(line, &count)| (format!("misses.c:{line}"), count));
    let busy =
        Vec::from_iter(busy.filter(|(place, count)| count * 20 >= all && *place != first_touch));
    assert_eq!(busy.len(), 4, "{busy:?}");
    for (place, count) in busy {
        assert!(
            reads([row(&place)]).abs_diff(count) * 20 <= count,
            "{place}: {count} {}",
            row(&place)
        );
    }

    // Each line that is stored to comes back, under its store and not under the line that evicts it.
    let (stores, loads) =
        (row(&place("misses.c", "counts[i] = i")), row(&place("misses.c", "at = next[at]")));
    let written = stores["writes"].as_u64().unwrap();
    assert!(
        written.abs_diff(reads([stores])) * 20 <= written && loads["writes"] == 0,
        "{stores} {loads}"
    );

    let by_symbol = rows(folder, "symbol,process");
    let clears = |row: &&Value| name(row, "symbol").starts_with("[kernel] clear_page");
    let cleared = by_symbol.iter().find(clears).unwrap();
    assert!(name(cleared, "process") == "misses" && reads([cleared]) > 300_000, "{cleared}");
    assert_eq!(cleared["pid"], row(&first_touch)["pid"]);
}

fn any_program_has_as_much_of_a_name_as_its_file_gives(folder: &Path) {
    build(folder, "scan.go", "HOME=$PWD GOCACHE=$PWD/cache go build -o scan");
    for flags in ["-g -static -o still", "-o bare", "-s -o stripped", "-g -o broken"] {
        build(folder, "fields.c", &format!("cc -O2 {flags}"));
    }
    fs::write(folder.join("junk"), [0xa7; 3000]).unwrap();
    succeeds(
        Command::new("objcopy")
            .args(["--update-section", ".debug_info=junk", "broken"])
            .current_dir(folder),
    );
    let programs = ["scan", "still", "bare", "stripped", "broken"];
    trace(folder, &[], &programs.map(|it| format!("./{it}")).join(" && "));
    programs.into_iter().for_each(|program| fs::remove_file(folder.join(program)).unwrap());

    let all = rows(folder, "process,symbol,line");
    let line = |program: &str, symbol: &str| {
        let is_it = |row: &&Value| (name(row, "process"), name(row, "symbol")) == (program, symbol);
        let row = all.iter().find(is_it).unwrap_or_else(|| panic!("{program} lacks {symbol}"));
        assert!(reads([row]) > 30_000, "{row}");
        name(row, "line")
    };
    assert_eq!(
        line("scan", "main.main"),
        format!("main.main ({})", place("scan.go", "the line of the scan"))
    );
    assert_eq!(
        line("still", "read_list"),
        format!("read_list ({})", place("fields.c", "node = node->next) count++"))
    );
    assert!(line("bare", "read_list").starts_with("read_list (bare+0x"));
    assert!(line("broken", "read_list").starts_with("read_list (broken+0x"));
    assert!(line("stripped", "stripped [no symbol]").starts_with("stripped+0x"));

    let notes = json(&mut ask(folder, "info cap"))["notes"].to_string();
    assert!(
        notes.contains("/broken is damaged") && notes.matches("damaged").count() == 1,
        "{notes}"
    );
    let warnings = ask(folder, "report cap --by line").output().unwrap().stderr;
    assert!(String::from_utf8_lossy(&warnings).contains("/broken is damaged"));
}
