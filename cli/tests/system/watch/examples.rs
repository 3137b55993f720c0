use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Stdio;

use serde_json::Value;

use super::parse;
use crate::support::{Case, Need, cases, compile, hmtt, source, succeeds};

const GUEST: Need = Need::Guest("6.1");

pub fn cases() -> Vec<Case> {
    cases![
        the_examples_trip_each_rule_and_detector_while_they_run: [GUEST],
        sort_sqlite_and_python_trip_nothing: [GUEST, Need::Program("sqlite3")],
    ]
}

/// Kind or rule, operation, process and region.
fn gist(alerts: &[Value]) -> BTreeSet<String> {
    let gist = |alert: &Value| {
        let (what, who) = (alert["rule"].as_str().or(alert["kind"].as_str()), &alert["who"][0]);
        let words = [what, alert["op"].as_str(), who["name"].as_str(), who["region"].as_str()];
        words.into_iter().flatten().collect::<Vec<_>>().join(", ")
    };
    alerts.iter().map(gist).collect()
}

fn the_examples_trip_each_rule_and_detector_while_they_run(folder: &Path) {
    compile::<&str>(folder, "examples/watch/reload.c", &[]);
    compile::<&str>(folder, "examples/watch/hammer.c", &[]);
    compile(folder, "examples/watch/secrets.c", &crate::program::api::flags(folder, &[]));
    fs::copy(source("examples/watch/secrets.toml"), folder.join("secrets.toml")).unwrap();
    let watch = |rules| {
        let mut watch = hmtt();
        watch.args(["watch", "capture", "--wait", "--rules", rules]).current_dir(folder);
        watch
    };
    let mut watcher =
        watch("secrets.toml").stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    // The honest run comes first, so its alerts, if it had any, would silence the others.
    let script = "./secrets honest && echo $$ && ./reload && ./hammer && exec ./secrets";
    let run = ["run", "-o", "capture", "--llc", "256K", "--", "sh", "-c", script];
    let ran = hmtt().args(run).current_dir(folder).output().unwrap();
    if !ran.status.success() {
        watcher.kill().unwrap();
    }
    let live = parse(&String::from_utf8_lossy(&watcher.wait_with_output().unwrap().stdout));
    assert!(ran.status.success(), "{}", String::from_utf8_lossy(&ran.stderr));
    let leaky: u64 = String::from_utf8_lossy(&ran.stdout).trim().parse().unwrap();

    let expected = [
        "a session, read, secrets, log",
        "hammer, read, hammer",
        "reload, read, reload",
        "the mailbox, read, secrets, log",
        "the policy, write, secrets",
        "the signing key, read, secrets, log",
        "token, read, secrets, steal",
    ];
    let replayed = parse(&succeeds(&mut watch("secrets.toml")));
    for alerts in [&live, &replayed] {
        assert_eq!(Vec::from_iter(gist(alerts)), expected, "{alerts:#?}");
        assert_eq!(alerts.len(), expected.len(), "{alerts:#?}");
        for alert in alerts.iter().filter(|alert| alert["kind"] == "rule") {
            assert_eq!(alert["certain"], true, "{alert}");
            assert_eq!(alert["who"][0]["pid"] == leaky, alert["rule"] != "token", "{alert}");
        }
    }

    let theft = replayed.iter().find(|alert| alert["rule"] == "token").unwrap();
    let rule = format!(
        "name = 'frame'\nphysical = {}\nsize = 64\nread = []\nwrite = 'anyone'",
        theft["paddr"]
    );
    fs::write(folder.join("physical.toml"), format!("repeat_after = 0\n[[rule]]\n{rule}")).unwrap();
    let by_frame = parse(&succeeds(&mut watch("physical.toml")));
    let is_theft = |alert: &Value| ["time_ns", "who"].iter().all(|key| alert[key] == theft[key]);
    assert!(
        by_frame.iter().any(|alert| alert["rule"] == "frame" && is_theft(alert)),
        "{by_frame:#?}"
    );
}

fn sort_sqlite_and_python_trip_nothing(folder: &Path) {
    let mut random = fastrand::Rng::with_seed(1);
    let numbers: String = (0..20_000).map(|_| format!("{}\n", random.u32(..))).collect();
    fs::write(folder.join("numbers"), numbers).unwrap();
    let script = "sort numbers -o sorted \
        && sqlite3 :memory: 'create table t(n)' '.import numbers t' 'create index i on t(n)' \
        && /usr/bin/python3 -IS -c 'print(len({n: n[::-1] for n in open(\"sorted\")}) > 0)'";
    // A small cache lets more of their accesses reach the bus.
    let run = ["run", "-o", "capture", "--llc", "1M", "--", "sh", "-c", script];
    assert_eq!(succeeds(hmtt().args(run).current_dir(folder)), "True\n");
    let watched = hmtt().args(["watch", "capture"]).current_dir(folder).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&watched.stdout), "");
    let said = String::from_utf8_lossy(&watched.stderr);
    assert!(watched.status.success() && said.contains(" accesses; alerts: 0;"), "{said}");
}
