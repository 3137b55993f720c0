//! `hmtt watch`: its outputs on made-up captures, and the examples under the virtual card.

mod examples;
mod live;

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use hmtt_annotate::synthetic::Synthetic;
use hmtt_protocol::VirtAddr;
use hmtt_protocol::event::ProgramEvent;
use nix::pty::{Winsize, openpty};
use serde_json::Value;

use crate::exports::scene;
use crate::files::{assert_says, shell};
use crate::support::{Case, cases, fails, hmtt, succeeds};

const SPY: &str = "$(id)\x1b[2J";

pub fn cases() -> Vec<Case> {
    let mut cases = cases![
        an_alert_is_printed_logged_and_given_to_the_command,
        a_rule_that_guards_nothing_and_a_failing_command_are_reported,
        a_bad_rules_file_is_refused_with_its_line,
        the_filters_choose_among_the_alerts,
        the_filters_of_memory_go_by_the_owners_names,
        a_filter_that_matches_nothing_is_reported,
        a_replay_tells_of_the_captures_flaws,
        the_view_shows_traffic_loss_and_alerts_as_text,
        check_says_how_the_rules_were_understood,
        json_takes_the_place_of_the_view,
        a_replay_is_no_faster_than_its_speed,
        the_memory_system_says_what_an_activation_is,
    ];
    cases.extend(examples::cases().into_iter().chain(live::cases()));
    cases
}

fn parse(lines: &str) -> Vec<Value> {
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Saves `capture`, in which a spy reads one of the 100 lines that their owner has read.
fn theft(folder: &Path) {
    let mut machine = Synthetic::default();
    let (vault, name) = (machine.process(10, "vault"), machine.name("key"));
    machine.map(vault, 0x1_0000, 0x10_0000, 0x2000);
    machine.name_range(vault, 0x1_0000, 0x2000, "keyring");
    machine.program(vault, ProgramEvent::Sensitive { vaddr: VirtAddr(0x1_0000), size: 64, name });
    (0..100).for_each(|line| machine.read(0x10_0000 + 64 * line));
    let spy = machine.process(20, SPY);
    machine.map(spy, 0x9000, 0x10_0000, 0x1000);
    machine.read(0x10_0000);
    machine.program(spy, ProgramEvent::Loss { count: 3, lost: None });
    machine.clock();
    machine.save(&folder.join("capture")).unwrap();
}

fn an_alert_is_printed_logged_and_given_to_the_command(folder: &Path) {
    theft(folder);
    let arguments = ["watch", "capture", "--log", "log", "--exec", "tee given"];
    let printed = succeeds(hmtt().args(arguments).current_dir(folder));
    let [alert] = &parse(&printed)[..] else { panic!("{printed}") };
    assert_eq!(alert["message"], format!("{SPY} (20) read key"));
    for copy in ["log", "given"] {
        assert_eq!(fs::read_to_string(folder.join(copy)).unwrap(), printed);
    }
}

fn a_rule_that_guards_nothing_and_a_failing_command_are_reported(folder: &Path) {
    theft(folder);
    fs::write(folder.join("rules"), "[[rule]]\nname = 'typo'\nobject = 'keyrign'").unwrap();
    let arguments = ["watch", "capture", "--rules", "rules", "--exec", "false"];
    let said = hmtt().args(arguments).current_dir(folder).output().unwrap().stderr;
    let said = String::from_utf8_lossy(&said);
    for warning in ["rule \"typo\" never appeared", "failed for 1 of", "and 3 events"] {
        assert!(said.contains(warning), "{said}");
    }
}

fn a_bad_rules_file_is_refused_with_its_line(folder: &Path) {
    fs::write(folder.join("rules"), "[[rule]]\nname = 'key'\nobjcet = 'key'").unwrap();
    let error = fails(hmtt().args(["watch", "--check", "--rules", "rules"]).current_dir(folder));
    assert!(error.contains("rules, line 3: `objcet` is unknown"), "{error}");
}

fn the_filters_choose_among_the_alerts(folder: &Path) {
    theft(folder);
    let watch = |filter: &[&str]| {
        parse(&succeeds(hmtt().args(["watch", "capture"]).args(filter).current_dir(folder)))
    };
    let time = watch(&[])[0]["time_ns"].as_u64().unwrap();
    let (at, after) = (format!("{time}ns"), format!("{}ns", time + 1));
    for (flag, keeps, drops) in [
        ("--pid", "20", "10"),
        ("--process", SPY, "vault"),
        ("--from", &at, &after),
        ("--to", &after, &at),
    ] {
        assert_eq!((watch(&[flag, keeps]).len(), watch(&[flag, drops]).len()), (1, 0), "{flag}");
    }
    assert!(watch(&["--region", "sign"]).is_empty());
}

/// The spy reads through a mapping of its own, in which it has no object.
fn the_filters_of_memory_go_by_the_owners_names(folder: &Path) {
    let mut machine = Synthetic::default();
    let (vault, spy) = (machine.process(10, "vault"), machine.process(20, "spy"));
    machine.map(vault, 0x1_0000, 0x10_0000, 0x1000);
    machine.map(spy, 0x9000, 0x10_0000, 0x1000);
    for (offset, function, text) in [(0, "make_key", "key"), (64, "make_salt", "salt")] {
        let (vaddr, stack) = (VirtAddr(0x1_0000 + offset), machine.stack(&[function]));
        machine.alloc(vault, vaddr.0, 64, stack);
        machine.name_range(vault, vaddr.0, 64, text);
        let name = machine.name(text);
        machine.program(vault, ProgramEvent::Sensitive { vaddr, size: 64, name });
    }
    machine.read(0x10_0000);
    machine.begin_region(vault, "hash");
    machine.read(0x10_0040);
    machine.save(&folder.join("capture")).unwrap();
    for (filter, expected) in [
        ("--site make_", &["key", "salt"][..]),
        ("--site make_key", &["key"]),
        ("--object salt", &["salt"]),
        ("--during hash", &["salt"]),
        ("--during hash --object key", &[]),
    ] {
        let alerts = parse(&succeeds(&mut shell(folder, &format!("hmtt watch capture {filter}"))));
        assert_eq!(
            Vec::from_iter(alerts.iter().map(|alert| alert["rule"].clone())),
            expected,
            "{filter}"
        );
    }
    assert_says(&fails(&mut shell(folder, "hmtt watch capture --during hsah")), "\"hash\"");
}

fn warnings(folder: &Path, arguments: &str) -> String {
    let output =
        hmtt().arg("watch").args(arguments.split(' ')).current_dir(folder).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stderr).unwrap()
}

fn a_filter_that_matches_nothing_is_reported(folder: &Path) {
    scene::small(folder);
    let said = warnings(
        folder,
        "capture --pid 100,101 --process srot --region mrege --site gorw --from 9s",
    );
    let idle = said.lines().filter_map(|line| line.split_once(" matched nothing"));
    let idle: Vec<_> =
        idle.map(|(filter, _)| filter.trim_start_matches("hmtt: warning: ")).collect();
    assert_eq!(
        idle,
        ["--pid 101", "--process \"srot\"", "--region \"mrege\"", "--site \"gorw\"", "--from 9s"]
    );
    let fitting = "capture --pid 100 --process sort --region merge --site grow --from 1ns";
    assert!(!warnings(folder, fitting).contains("warning"));
}

fn a_replay_tells_of_the_captures_flaws(folder: &Path) {
    scene::small(folder);
    let script = "hmtt export capture --format classic -o x; rm x.kt
        truncate -s 60 capture/bus-000000.seg";
    succeeds(&mut shell(folder, script));
    assert_says(&warnings(folder, "x.trace"), "no access has an owner");
    assert_says(&warnings(folder, "capture"), "bus-000000.seg: the segment is cut short");
}

fn the_view_shows_traffic_loss_and_alerts_as_text(folder: &Path) {
    theft(folder);
    let size = Winsize { ws_row: 30, ws_col: 100, ws_xpixel: 0, ws_ypixel: 0 };
    let pty = openpty(&size, None).unwrap();
    let (mut keyboard, terminal) = (File::from(pty.master), File::from(pty.slave));
    // In a session of its own, so that it cannot take the terminal of whoever runs the tests.
    let mut watcher = std::process::Command::new("setsid")
        .args(["--wait", "--ctty", crate::support::HMTT, "watch", "capture"])
        .current_dir(folder)
        .stdin(terminal.try_clone().unwrap())
        .stdout(terminal)
        .stderr(std::process::Stdio::null())
        .spawn()
        .unwrap();
    let mut screen = vt100::Parser::new(size.ws_row, size.ws_col, 0);
    let mut bytes = [0; 4096];
    while !["ended", "read key"].iter().all(|text| screen.screen().contents().contains(text)) {
        let length = keyboard.read(&mut bytes).unwrap();
        screen.process(&bytes[..length]);
    }
    keyboard.write_all(b"q").unwrap();
    assert!(watcher.wait().unwrap().success());
    let shown = screen.screen().contents();
    let has_row =
        |cells: &[&str]| shown.lines().any(|line| cells.iter().all(|cell| line.contains(cell)));
    assert!(
        has_row(&["vault", " 10 ", "99.01%", " 100 "]) && has_row(&["keyring", " 100 "]),
        "{shown}"
    );
    assert!(has_row(&["lost 0 records and 3 events"]), "{shown}");
    assert!(has_row(&["0x100000", "$(id)\\u{1b}[2J (20) read key"]), "{shown}");
}

fn check_says_how_the_rules_were_understood(folder: &Path) {
    let rules =
        "[[rule]]\nname = 'key'\nsite = 'new_key'\nwrite = 'nobody'\n[hammer]\nenabled = false";
    fs::write(folder.join("rules"), rules).unwrap();
    let said = succeeds(hmtt().args(["watch", "--check", "--rules", "rules"]).current_dir(folder));
    let rule = r#"objects allocated at "new_key"; read by owner; written by nobody"#;
    assert!(said.contains(rule) && said.contains("reload") && !said.contains("hammer"), "{said}");
}

fn json_takes_the_place_of_the_view(folder: &Path) {
    theft(folder);
    let (pty, mut watch) = (openpty(None, None).unwrap(), hmtt());
    watch.args(["watch", "capture", "--json"]).current_dir(folder).stdout(pty.slave);
    succeeds(&mut watch);
    let line = BufReader::new(File::from(pty.master)).lines().next().unwrap().unwrap();
    assert_eq!(parse(&line)[0]["rule"], "key");
}

fn a_replay_is_no_faster_than_its_speed(folder: &Path) {
    let mut machine = Synthetic::default();
    machine.wait(1_000_000);
    machine.save(&folder.join("capture")).unwrap();
    let began = Instant::now();
    succeeds(hmtt().args(["watch", "capture", "--speed", "0.001"]).current_dir(folder));
    assert!(began.elapsed() >= Duration::from_secs(1));
}

fn the_memory_system_says_what_an_activation_is(folder: &Path) {
    let mut machine = Synthetic::default();
    machine.pace = 1000;
    (0..25_000).for_each(|step| machine.read(0x10_0000 + step % 64 * 64));
    machine.save(&folder.join("capture")).unwrap();
    fs::write(
        folder.join("closed"),
        "page_policy = 'closed'\n[map]\ncolumn = '6-12'\nrow = '13-33'",
    )
    .unwrap();
    let kinds = |dram: &str| -> Vec<Value> {
        let alerts =
            succeeds(hmtt().args(["watch", "capture", "--dram", dram]).current_dir(folder));
        parse(&alerts).iter().map(|alert| alert["kind"].clone()).collect()
    };
    assert_eq!((kinds("haswell"), kinds("closed")), (vec![], vec!["hammer".into()]));
}
