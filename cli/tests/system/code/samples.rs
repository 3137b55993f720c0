//! `hmtt record --sample`. Page faults stand in for loads and stores, which need hardware.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use serde_json::Value;

use super::{ask, build, name, place, reads, rows};
use crate::support::{Case, Need, cases, fails, succeeds};

pub fn cases() -> Vec<Case> {
    cases![
        sampled_faults_have_their_lines_fields_and_objects: [Need::Root, Need::Program("perf")],
        a_command_does_not_run_if_it_cannot_be_sampled: [Need::Root, Need::Program("perf")],
    ]
}

fn sampled_faults_have_their_lines_fields_and_objects(folder: &Path) {
    build(folder, "fields.c", "cc -O2 -g -o fast");
    let mut command = ask(folder, "record --sample=page-faults -o cap -- sh -c");
    assert_eq!(command.arg("./fast; exit 7").output().unwrap().status.code(), Some(7));
    fs::remove_file(folder.join("fast")).unwrap();
    assert_eq!(fs::read_dir(folder).unwrap().count(), 2);

    // The pool's nodes take 344 pages, each of which the loop touches first.
    let all = rows(folder, "line,field,site");
    let line = format!("main ({})", place("fields.c", ")pool)->next = pooled"));
    let pool = all.iter().find(|row| name(row, "line") == line).unwrap();
    assert_eq!(name(pool, "site"), format!("main ({})", place("fields.c", "char *pool")));
    assert!(
        (340..=345).contains(&reads([pool])) && pool["weighted_reads"] == pool["reads"],
        "{pool}"
    );
    assert!(
        all.iter()
            .any(|row| name(row, "site") == "bodies" && name(row, "field").starts_with("body."))
    );
    assert!(succeeds(&mut ask(folder, "source cap")).contains("weighted"));

    // No page is mapped for one sample and unmapped again, and no switch is made up.
    let events = succeeds(&mut ask(folder, "events cap"));
    let events: Vec<Value> =
        events.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(events.iter().filter(|event| event["kind"] == "sample").count() as u64, reads(&all));
    assert!(
        !events
            .iter()
            .any(|event| event["kind"] == "map" && event["paddr"].as_str().unwrap().len() > 14)
    );

    succeeds(&mut ask(folder, "record --sample=page-faults/period=4/ -o sparse -- sh -c :"));
    let table = succeeds(&mut ask(folder, "report sparse"));
    let first = Vec::from_iter(table.lines().nth(1).unwrap().split_whitespace());
    assert_eq!(first[3].parse::<u64>().unwrap(), 4 * first[0].parse::<u64>().unwrap(), "{table}");
}

fn a_command_does_not_run_if_it_cannot_be_sampled(folder: &Path) {
    let error = fails(&mut ask(folder, "record --sample=no-such-event -o cap -- touch ran"));
    assert!(error.contains("perf has failed") && error.contains("no-such-event"), "{error}");

    // As perf answers on a CPU that cannot sample memory.
    let perf = folder.join("perf");
    fs::write(
        &perf,
        "#!/bin/sh\necho \"failed: memory events not supported: $1 $2\" >&2\nexit 255\n",
    )
    .unwrap();
    fs::set_permissions(&perf, fs::Permissions::from_mode(0o755)).unwrap();
    let path = format!("{}:{}", folder.display(), std::env::var("PATH").unwrap());
    let error = fails(ask(folder, "record --sample -o cap -- touch ran").env("PATH", path));
    assert!(
        ["PEBS", "SPE is not read", "mem record"].iter().all(|it| error.contains(it)),
        "{error}"
    );
    assert_eq!(fs::read_dir(folder).unwrap().count(), 1);
}
