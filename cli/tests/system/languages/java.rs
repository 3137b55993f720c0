//! Large Java objects, through the collector's pauses.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::process::Command;

use hmtt_protocol::event::{Allocator, ProgramEvent};

use super::{by_reads, line_of};
use crate::program::api::java_program;
use crate::program::daemon::trace;
use crate::support::{Capture, Case, Need, cases};

const MOVING: &str = "cli/tests/system/languages/Moving.java";

pub fn cases() -> Vec<Case> {
    cases![
        each_large_java_object_is_found_where_the_collector_has_left_it: [Need::Program("javac")],
        two_java_arrays_from_one_line_have_rows_of_their_own:
            [Need::Program("javac"), Need::Guest("6.1"), Need::Seconds(60)],
    ]
}

fn each_large_java_object_is_found_where_the_collector_has_left_it(folder: &Path) {
    let program = java_program(folder, MOVING);
    for collector in ["Serial", "G1", "Parallel"] {
        let mut java = Command::new("java");
        java.args(["-Xmx96m", "-XX:-UseCompressedOops", &format!("-XX:+Use{collector}GC")]);
        let recording = trace(folder, java.args(&program));
        let (mut live, mut sizes, mut others) = (BTreeMap::new(), BTreeSet::new(), BTreeSet::new());
        for (_, event) in &recording.events {
            match *event {
                ProgramEvent::Alloc { vaddr, size, stack, allocator: Allocator::Pool } => {
                    let of = recording.stacks[&stack].0[0].function.clone().unwrap();
                    let line = recording.site(stack).source.as_ref().unwrap().1 as usize;
                    if (&of[..], line) == ("int[]", line_of(MOVING, "new int[")) {
                        assert_eq!(recording.function(stack), "Moving.make");
                        assert_eq!(live.insert(vaddr.0, size), None, "{collector}");
                        sizes.insert(size);
                    } else {
                        others.insert((of, line));
                    }
                }
                ProgramEvent::Free { vaddr, allocator: Allocator::Pool, .. } => {
                    _ = live.remove(&vaddr.0)
                }
                _ => {}
            }
        }
        let list = ("java.lang.Object[]".to_owned(), line_of(MOVING, "new ArrayList"));
        assert_eq!((sizes.len(), Vec::from_iter(others)), (300, vec![list]), "{collector}");
        let found = live.iter().map(|(address, size)| format!("{address} {size}"));
        let truth = BTreeSet::from_iter(recording.output.lines().map(String::from));
        assert_eq!((BTreeSet::from_iter(found), truth.len()), (truth, 12), "{collector}");
    }
}

fn two_java_arrays_from_one_line_have_rows_of_their_own(folder: &Path) {
    let file = "cli/tests/system/languages/Tables.java";
    let program = java_program(folder, file).join(" ");
    let words =
        format!("--machine simple --llc 1M --only scan -- java -Xmx64m -XX:+UseSerialGC {program}");
    let rows = by_reads(&Capture::of(folder, "cap", &words), "report --by object --region scan");
    let name = format!(
        "long[] from Tables.<clinit> (Tables.java:{}), 4800016 bytes at",
        line_of(file, "hot =")
    );
    for ((found, reads), passes) in rows.iter().zip([5.0, 1.0]) {
        assert!(
            found.starts_with(&name) && (reads / 75_000.0 / passes - 1.0).abs() < 0.02,
            "{rows:?}"
        );
    }
    assert!(rows.iter().any(|(name, _)| name == "Java heap"), "{rows:?}");
}
