//! The build ids of mappings, against `readelf`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::process::Command;

use serde_json::Value;

use super::{build, tracer};
use crate::support::{Case, Need, cases, hmtt, succeeds};

const READELF: Need = Need::Program("readelf");

pub fn cases() -> Vec<Case> {
    cases![
        a_mapping_has_the_build_id_of_its_own_file: [Need::Root, READELF],
        a_mapping_in_a_guest_has_the_build_id_of_its_own_file: [Need::Guest("6.1"), READELF],
    ]
}

/// Two programs take turns in one inode. The first is gone before the daemon is likely to look. Under
/// FUSE the kernel learns the time of a write only from the next `stat`.
const SCRIPT: &str =
    "cp one both; ./both 77001; cp two both; test -s both; ./both 77002; ./one 77003; ./bare 77004";

fn readelf(file: &Path) -> Option<String> {
    let notes = succeeds(Command::new("readelf").env("LC_ALL", "C").arg("-n").arg(file));
    Some(notes.split_once("Build ID: ")?.1.split_whitespace().next()?.into())
}

fn check(folder: &Path, command: &str) {
    build(folder, "one", "one", &["-Wl,--build-id=sha1"]);
    build(folder, "two", "two", &["-Wl,--build-id=md5"]);
    build(folder, "bare", "bare", &["-Wl,--build-id=none"]);
    succeeds(tracer(folder, command).args(["--", "sh", "-ec", SCRIPT]));
    let events = succeeds(hmtt().arg("events").arg(folder.join("capture")));
    let mappings = events.lines().filter(|line| line.contains(r#""kind":"mapping""#));
    // By file name, and then by process.
    let mut found: BTreeMap<String, BTreeMap<u64, BTreeSet<Option<String>>>> = BTreeMap::new();
    let mut libc = None;
    for mapping in mappings.map(|line| serde_json::from_str::<Value>(line).unwrap()) {
        let path = mapping["name"].as_str().unwrap();
        let name = path.rsplit('/').next().unwrap();
        if name == "libc.so.6" {
            libc = Some((path.to_owned(), mapping["pid"].as_u64().unwrap()));
        }
        let ids = found.entry(name.into()).or_default().entry(mapping["pid"].as_u64().unwrap());
        ids.or_default().insert(mapping["build_id"].as_str().map(String::from));
    }
    let of = |name: &str| found[name].values().cloned().collect::<Vec<_>>();
    let only = |file: &str| BTreeSet::from([Some(readelf(&folder.join(file)).unwrap())]);
    assert_eq!(of("one"), [only("one")]);
    assert_eq!(of("bare"), [[None].into()]);
    assert!(of("[stack]").iter().flatten().all(Option::is_none));
    let (libc, pid) = libc.unwrap();
    assert_eq!(found["libc.so.6"][&pid], only(&libc));
    let [first, second] = &of("both")[..] else { panic!("{found:?}") };
    assert!(first.iter().all(|id| id.is_none() || only("one").contains(id)), "{first:?}");
    assert_eq!(*second, only("two"));
}

fn a_mapping_has_the_build_id_of_its_own_file(folder: &Path) {
    check(folder, "record");
}

fn a_mapping_in_a_guest_has_the_build_id_of_its_own_file(folder: &Path) {
    check(folder, "run");
}
