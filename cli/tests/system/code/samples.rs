//! `hmtt record --sample`. Page faults stand in for loads and stores, which need hardware.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

use super::{ask, build, name, place, reads, rows};
use crate::support::{Case, Need, cases, fails, json, succeeds};

pub fn cases() -> Vec<Case> {
    cases![
        sampled_faults_have_their_lines_fields_and_objects: [Need::Root, Need::Program("perf")],
        perfs_own_file_has_lines_until_the_program_is_rebuilt: [Need::Root, Need::Program("perf")],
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

fn perfs_own_file_has_lines_until_the_program_is_rebuilt(folder: &Path) {
    build(folder, "fields.c", "cc -O2 -g -Wl,--build-id -o fast");
    let words = "record -N -e page-faults -d -c 1 -o cap ./fast".split(' ');
    succeeds(Command::new("perf").args(words).current_dir(folder));
    let line = format!("main ({})", place("fields.c", ")pool)->next = pooled"));
    let of_line =
        || reads(rows(folder, "line,process").iter().filter(|it| name(it, "line") == line));
    assert!((340..=345).contains(&of_line()));

    let table = succeeds(&mut ask(folder, "export cap --format csv --columns paddr,vaddr,pid"));
    let last = Vec::from_iter(table.lines().last().unwrap().split(','));
    let owner = &json(&mut ask(folder, &format!("who cap {}", last[0])))["owners"][0];
    assert_eq!((owner["vaddr"].as_str().unwrap(), &*owner["pid"].to_string()), (last[1], last[2]));

    // A copy has another inode and time, so only the build id in perf's header vouches for it.
    fs::copy(folder.join("fast"), folder.join("copy")).unwrap();
    fs::rename(folder.join("copy"), folder.join("fast")).unwrap();
    assert!((340..=345).contains(&of_line()));
    build(folder, "fields.c", "cc -O1 -g -Wl,--build-id -o fast");
    assert!(!rows(folder, "line,process").iter().any(|it| name(it, "line").contains("fields.c")));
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
