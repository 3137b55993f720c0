//! The ends of threads, among their own events.

use std::collections::HashMap;
use std::path::Path;

use hmtt_protocol::event::{Body, KernelEvent, ProgramEvent};

use super::api;
use super::daemon::build;
use crate::hooks::events;
use crate::support::{Case, Need, cases, hmtt, json, succeeds};

pub fn cases() -> Vec<Case> {
    cases![
        each_way_to_end_a_thread_is_reported_after_its_last_event: [Need::Root],
        a_reused_thread_id_inherits_no_region: [Need::Guest("6.1"), Need::Root],
    ]
}

const ENDS: &str = "worker 0 first 1 child child 2 sleeper last 3 first";

/// The ends of the threads of `thread_ends.c`, which has printed `output`, among its steps.
fn ends(output: &str, capture: &Path) -> String {
    let roles = output.lines().map(|line| line.split_once(' ').unwrap());
    let roles: HashMap<u32, &str> = roles.map(|(role, tid)| (tid.parse().unwrap(), role)).collect();
    let mut story = Vec::new();
    for event in events(capture) {
        let Some(&role) = roles.get(&event.tid) else { continue };
        let has_ended = story.iter().any(|told| told == role);
        match event.body {
            Body::Kernel(KernelEvent::ThreadEnd { .. }) => story.push(role.to_owned()),
            Body::Program(ProgramEvent::Alloc { size: size @ 77_001..=77_004, .. }) => {
                story.push((size - 77_001).to_string());
            }
            // The other two ids go on in a new program.
            _ if has_ended && !["first", "child"].contains(&role) => panic!("{role}: {event:?}"),
            _ => {}
        }
    }
    // The thread that calls `exec` takes the first one's id, and may be seen with it in its old space.
    story.join(" ").replace("sleeper first last", "sleeper last")
}

fn each_way_to_end_a_thread_is_reported_after_its_last_event(folder: &Path) {
    let (program, capture) = (build(folder, "thread_ends.c", &[]), folder.join("capture"));
    let output = succeeds(hmtt().args(["record", "-o"]).arg(&capture).arg("--").arg(program));
    assert_eq!(ends(&output, &capture), ENDS);
}

fn a_reused_thread_id_inherits_no_region(folder: &Path) {
    let flags = api::flags(folder, &[]);
    build(folder, "reused_tid.c", &flags.iter().map(String::as_str).collect::<Vec<_>>());
    build(folder, "thread_ends.c", &[]);
    let mut run = hmtt();
    run.current_dir(folder).args("run -o capture --llc 256K -- sh -ec".split(' '));
    let output = succeeds(run.arg("./thread_ends; ./reused_tid"));
    // The first thread has had an end already, in the shell that it left by `exec`.
    assert_eq!(ends(&output, &folder.join("capture")), format!("first {ENDS}"));

    let reads = |key: &str, name: &str| -> u64 {
        let report = json(hmtt().current_dir(folder).args(["report", "capture", "--by", key]));
        let rows = report["rows"].as_array().unwrap().iter();
        let rows = rows.filter(|row| row["name"].as_str().unwrap().contains(name));
        rows.map(|row| row["reads"].as_u64().unwrap()).sum()
    };
    let array_lines = (2 << 20) / 64;
    assert!(reads("process", "reused_tid") >= array_lines);
    assert!(reads("region", "left open") < array_lines / 20);
}
