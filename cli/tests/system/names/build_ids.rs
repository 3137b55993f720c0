//! The build ids and offsets of mappings, against `readelf` and the bytes of the file.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;
use std::process::Command;

use hmtt_files::quantity;
use serde_json::Value;

use super::{HERE, build, tracer};
use crate::support::{Case, Need, cases, compile, hmtt, json, succeeds};

const READELF: Need = Need::Program("readelf");

pub fn cases() -> Vec<Case> {
    cases![
        a_mapping_has_the_build_id_of_its_own_file: [Need::Root, READELF],
        a_mapping_in_a_guest_has_the_build_id_of_its_own_file: [Need::Guest("6.1"), READELF],
        a_physical_address_leads_to_its_file_and_offset: [Need::Guest("6.1"), READELF],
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

fn a_physical_address_leads_to_its_file_and_offset(folder: &Path) {
    let program = compile(folder, &format!("{HERE}/constant.c"), &["-Wl,--build-id"]);
    let output = succeeds(tracer(folder, "run").arg("--").arg(&program));
    let (capture, vaddr) = (folder.join("capture"), output.trim().parse::<u64>().unwrap());
    let events = succeeds(hmtt().arg("events").arg(&capture).args(["--process", "constant"]));
    let maps = events.lines().filter(|line| line.contains(r#""kind":"map""#));
    let mut places = maps.filter_map(|line| {
        let map: Value = serde_json::from_str(line).unwrap();
        let address = |name: &str| quantity::address(map[name].as_str().unwrap()).unwrap();
        let distance = vaddr.checked_sub(address("vaddr"))?;
        let is_inside = distance < map["size"].as_u64().unwrap();
        is_inside.then(|| (address("paddr") + distance, map["time_ns"].as_u64().unwrap()))
    });
    let (paddr, mapped) = places.next_back().unwrap();
    let asleep = format!("{}ns", mapped + 50_000_000);
    let who = json(hmtt().arg("who").arg(capture).args([&paddr.to_string(), "--at", &asleep]));

    let (bytes, text) = (fs::read(&program).unwrap(), b"this stands once in the file");
    let offset = bytes.windows(text.len()).position(|window| window == text).unwrap();
    let [owner] = &who["owners"].as_array().unwrap()[..] else { panic!("{who}") };
    assert_eq!(owner["file_offset"], offset, "{who}");
    assert_eq!(owner["build_id"], readelf(&program).unwrap(), "{who}");
}
