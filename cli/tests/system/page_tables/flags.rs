//! What the flags of `hmtt record` change.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use hmtt_protocol::event::{Body, KernelEvent};

use crate::hooks::events;
use crate::support::{HMTT, hmtt, json, succeeds};

fn processes(capture: &Path) -> BTreeSet<String> {
    let names = events(capture).into_iter().filter_map(|event| match event.body {
        Body::Kernel(KernelEvent::ProcessStart { name, tracer: false, .. }) => Some(name),
        _ => None,
    });
    names.collect()
}

pub fn a_cgroup_or_the_whole_machine_is_followed_for_a_time_in_either_tier(folder: &Path) {
    let script = r#"mkdir /dev/shm/groups; mount -t cgroup2 none /dev/shm/groups
        mkdir /dev/shm/groups/in
        sleep 1000 &
        echo $! >/dev/shm/groups/in/cgroup.procs
        "$0" record -o group --duration 0.5s --tier fentry --cgroup /dev/shm/groups/in
        "$0" record -o all --duration 0.5s --tier tracepoints --all"#;
    succeeds(hmtt().current_dir(folder).args(["boot", "--", "sh", "-ec", script, HMTT]));
    assert_eq!(Vec::from_iter(processes(&folder.join("group"))), ["sleep"]);
    assert!(processes(&folder.join("all")).is_superset(&["sleep", "sh"].map(String::from).into()));
    for (capture, tier) in [("group", "fentry"), ("all", "tracepoints")] {
        let info = json(hmtt().arg("info").arg(folder.join(capture)));
        assert_eq!((&info["tier"], &info["trust"]["finished"]), (&tier.into(), &true.into()));
        assert!(info["length_ns"].as_u64() >= Some(500_000_000), "{info}");
    }
}

pub fn the_ring_has_the_size_given_rounded_up(folder: &Path) {
    let mut record = hmtt();
    record.current_dir(folder).args(["record", "-o", "capture", "--heap", "off", "--ring", "3M"]);
    let maps = succeeds(record.args(["--", "sh", "-c", "grep -hs ^ /proc/$PPID/fdinfo/* || true"]));
    // The hooks' log is a ring too, and a smaller one.
    let rings = maps.split("map_type:\t27\n").skip(1);
    let sizes = rings.filter_map(|ring| {
        ring.lines().find_map(|line| line.strip_prefix("max_entries:\t")?.parse::<u64>().ok())
    });
    assert_eq!(sizes.max(), Some(4 << 20));
}

pub fn repeated_runs_read_the_same_input_and_end_at_a_failure(folder: &Path) {
    fs::write(folder.join("input"), "x\n").unwrap();
    let mut record = hmtt();
    record.current_dir(folder).stdin(fs::File::open(folder.join("input")).unwrap());
    record.args(["record", "-o", "set", "--heap", "off", "--repeat", "3", "--", "sh", "-c"]);
    let output = record.arg("cat; [ ! -e set/run-002 ] || exit 4").output().unwrap();
    assert_eq!((output.status.code(), &output.stdout[..]), (Some(4), &b"x\nx\n"[..]));
    assert_eq!(fs::read_dir(folder.join("set")).unwrap().count(), 2);
    let compared = json(hmtt().current_dir(folder).args(["compare", "set", "--with", "set"]));
    assert_eq!((&compared["metric"], &compared["before"]["runs"]), (&"time".into(), &2.into()));
}

/// `kernel_module` tests what they do with it.
pub fn without_the_module_the_flags_for_markers_make_none_and_record_says_so(folder: &Path) {
    let mut record = hmtt();
    record.current_dir(folder).env_remove("HMTT_LOG").args(["record", "-o", "capture"]);
    let output =
        record.args(["--exact=all", "--channel-mask=0x80", "--", "true"]).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let has_said = String::from_utf8_lossy(&output.stderr).contains("without markers");
    assert_eq!(has_said, events(&folder.join("capture")).iter().all(|event| event.mark.is_none()));
}
