//! `hmtt run`: the whole pipeline, from a program in a guest to the score against the truth.

mod accuracy;
mod cache;
mod cgroups;
mod doubts;
mod failures;
mod files;
mod kernel_names;
mod lab;
mod models;
mod scores;
mod surroundings;
mod unfit_qemu;

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use nix::sys::signal::{SigHandler, Signal, signal};
use serde_json::Value;

use crate::support::{Case, Need, hmtt, json};

const GUEST: Need = Need::Guest("6.1");
/// Two CPUs, and RAM above the PCI hole. One shape for both, as each shape costs a boot.
const LARGE: [&str; 4] = ["--cpus", "2", "--memory", "6G"];

pub fn cases() -> Vec<Case> {
    let areas = [
        accuracy::cases,
        cache::cases,
        cgroups::cases,
        doubts::cases,
        failures::cases,
        files::cases,
        kernel_names::cases,
        lab::cases,
        models::cases,
        scores::cases,
        surroundings::cases,
        unfit_qemu::cases,
    ];
    areas.into_iter().flat_map(|cases| cases()).collect()
}

/// `hmtt run -o cap FLAGS --` in `folder`, for the caller to add a program to.
fn run(folder: &Path, flags: &[&str]) -> Command {
    let mut command = hmtt();
    command.current_dir(folder).args(["run", "-o", "cap"]).args(flags).arg("--");
    command
}

/// The same for `hmtt boot`, which starts sooner.
fn boot(folder: &Path, flags: &[&str]) -> Command {
    let mut command = hmtt();
    command.current_dir(folder).arg("boot").args(flags).arg("--");
    command
}

/// `command` as the arguments of a script.
fn under(script: &str, command: &Command) -> Command {
    let mut shell = Command::new("sh");
    shell.args(["-c", script, "sh"]).arg(command.get_program()).args(command.get_args());
    shell.current_dir(command.get_current_dir().unwrap_or(Path::new(".")));
    shell
}

/// A shell that starts the tests in the background has them ignore Ctrl-C.
fn heeding_ctrl_c(command: &mut Command) -> &mut Command {
    // SAFETY: the default action needs no handler, and setting it is one system call.
    unsafe { command.pre_exec(|| Ok(signal(Signal::SIGINT, SigHandler::SigDfl).map(drop)?)) }
}

fn info(capture: &Path) -> Value {
    json(hmtt().arg("info").arg(capture))
}

fn share(counts: &Value, names: &[&str]) -> f64 {
    let sum: u64 = names.iter().map(|name| counts[name].as_u64().unwrap()).sum();
    sum as f64 / counts["checked"].as_u64().unwrap() as f64
}

fn assert_rarely_wrong(accuracy: &Value) {
    for counts in [accuracy, &accuracy["writes"]] {
        assert!(counts["checked"].as_u64().unwrap() > 10_000, "{accuracy}");
        assert!(share(counts, &["wrong"]) <= 0.0001, "{accuracy}");
    }
}

/// The share of a short run that may be wrong where the kernel's accesses count: one page that it has
/// cleared in vain and freed unseen is 64 of them.
pub const A_FEW_PAGES: f64 = 0.001;

/// Each of `scores` is a JSON pointer.
pub fn assert_scores(accuracy: &Value, scores: &[&str], least_right: f64, most_wrong: f64) {
    for score in scores {
        let counts = accuracy.pointer(score).unwrap();
        assert!(counts["checked"].as_u64().unwrap() > 1000, "{score}: {accuracy}");
        let [right, wrong] = ["right", "wrong"].map(|name| share(counts, &[name]));
        assert!(right >= least_right && wrong <= most_wrong, "{score}: {accuracy}");
    }
}

/// For a blind run on one CPU. A write-back to a frame that has changed hands may be either owner's.
fn assert_meets_the_bar(accuracy: &Value) {
    assert_scores(accuracy, &[""], 0.995, 0.000_1);
    assert_scores(accuracy, &["/all/reads_of_processes"], 0.995, A_FEW_PAGES);
    assert_scores(accuracy, &["/writes"], 0.97, 0.000_1);
}

/// Short-lived processes, which reuse each other's frames.
const PIPELINE: &str = "for n in $(seq $0); do seq $n 4000 | sort -r | tr 1 2 | md5sum; done";
