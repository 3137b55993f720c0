//! Each command and flag must reach the real binary in some test. `witness.c` notes every call,
//! and the last test of a run holds the notes against the command tree. These cases test that.

pub mod calls;
mod coverage;
pub mod verdict;

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

use self::calls::{Calls, FOLDER_VARIABLE};
use self::coverage::never_given;
use self::verdict::{Verdict, weigh};
use crate::support::{Case, HMTT, Need, cases, fails, hmtt, succeeds};

pub fn cases() -> Vec<Case> {
    cases![
        only_what_the_parser_accepts_counts_and_only_for_its_command,
        a_call_inside_a_guest_counts: [Need::Guest("6.1")],
        a_gap_fails_only_a_run_in_which_all_tests_passed,
        the_version_is_printed,
        the_guests_side_refuses_to_run_on_a_host,
    ]
}

fn given(calls: &Calls) -> Vec<String> {
    never_given(&[]).difference(&never_given(&calls.read())).cloned().collect()
}

fn only_what_the_parser_accepts_counts_and_only_for_its_command(folder: &Path) {
    let script = r#""$0" report absent --top 3 --pid=7
        "$0" info absent --json --unknown
        "$0" who absent 0 --json --help
        "$0" counters absent --threads 0
        "$0" card --card absent reset"#;
    let (calls, mut shell) = (Calls::start(), Command::new("sh"));
    fails(
        shell.args(["-c", script, HMTT]).env(FOLDER_VARIABLE, calls.folder()).current_dir(folder),
    );
    let card = ["card", "card --card", "card reset", "card reset --card"];
    let report = ["report", "report --pid", "report --top", "report <capture>"];
    assert_eq!(given(&calls), [card, report].concat());
    let hidden = ["guest", "boot --qemu-arg", "analyze rows --refresh"].map(String::from);
    assert!(never_given(&calls.read()).is_superset(&hidden.into()));
}

fn a_call_inside_a_guest_counts(_: &Path) {
    let (calls, mut boot) = (Calls::start(), hmtt());
    succeeds(boot.args(["boot", HMTT, "completions", "zsh"]).env(FOLDER_VARIABLE, calls.folder()));
    assert_eq!(given(&calls), ["boot", "boot <command>", "completions", "completions <shell>"]);
}

fn a_gap_fails_only_a_run_in_which_all_tests_passed(_: &Path) {
    let set = |names: &[&str]| BTreeSet::from_iter(names.iter().map(|name| name.to_string()));
    let (gap, excepted) = (["who --at"], [("who --at", "needs a card")]);
    let untested = "no system test gives these to the binary:\n  hmtt who --at";
    assert_eq!(weigh(set(&gap), &[], &set(&[])), Verdict::Untested(untested.into()));
    assert!(matches!(weigh(set(&gap), &[], &set(&["skipped"])), Verdict::CannotJudge(_)));
    assert_eq!(weigh(set(&[]), &[], &set(&["skipped"])), Verdict::Complete);
    assert_eq!(weigh(set(&gap), &excepted, &set(&[])), Verdict::Complete);
    assert!(matches!(weigh(set(&[]), &excepted, &set(&[])), Verdict::Untested(_)));
}

fn the_version_is_printed(_: &Path) {
    assert_eq!(succeeds(hmtt().arg("--version")), format!("hmtt {}\n", env!("CARGO_PKG_VERSION")));
}

/// A guest starts it by the real binary's path, which the witness does not see.
fn the_guests_side_refuses_to_run_on_a_host(_: &Path) {
    assert!(fails(hmtt().arg("guest")).contains("for the guest of `hmtt run`"));
}
