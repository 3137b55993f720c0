//! Runs the cases: the longest first, each in a folder of its own, and the command tree's last.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::env;
use std::process::Command;
use std::sync::{Arc, mpsc};

use libtest_mimic::{Arguments, Completion, Conclusion, Failed, Trial};

use crate::command_tree::calls::{self, Calls, FOLDER_VARIABLE};
use crate::command_tree::verdict::{Verdict, judge};
use crate::support::{Case, Need, succeeds};

const LAST_TEST: &str = "command_tree::each_command_and_flag_reaches_the_binary_in_a_full_run";

pub fn run(areas: impl IntoIterator<Item = (&'static str, Vec<Case>)>) -> Conclusion {
    let mut arguments = Arguments::from_args();
    // A spare thread uses the core of a test that sleeps, or waits for another's guest to boot.
    let cores = std::thread::available_parallelism().unwrap().get();
    arguments.test_threads.get_or_insert(if arguments.exact { 1 } else { cores + 1 });
    let calls = env::var_os(FOLDER_VARIABLE).is_none().then(start_noting_calls);

    let mut all = Vec::new();
    for (area, cases) in areas {
        all.extend(cases.into_iter().map(|case| (format!("{area}::{}", case.name), case)));
    }
    // The longest come first, so that the short ones fill the gaps and all threads end together.
    all.sort_by_key(|(_, case)| Reverse(case.needs.iter().find_map(|need| need.seconds())));
    let names = all.iter().map(|(name, _)| name.clone()).collect();

    // cargo-nextest takes a test that ends well for a pass, so it must hear of skips in the list.
    let (is_listing, is_alone) = (arguments.list, arguments.exact);
    let (settle, settled) = mpsc::channel();
    let trials = all.into_iter().map(move |(name, case)| {
        let (settle, is_skipped) = (settle.clone(), is_listing && missing(&case).is_some());
        let trial = Trial::ignorable_test(name.clone(), move || {
            let lack = missing(&case);
            if lack.is_none() {
                attempt(&name, &case, is_alone)?;
            }
            if matches!(lack, None | Some((Need::Custom(_), _))) {
                // Nobody listens if the last test is filtered out.
                _ = settle.send(name);
            }
            lack.map_or(Ok(Completion::Completed), |(_, reason)| skip(reason))
        });
        trial.with_ignored_flag(is_skipped)
    });
    let mut trials: Vec<Trial> = trials.collect();
    if let Some(calls) = &calls {
        trials.push(last_test(calls.clone(), names, settled).with_ignored_flag(is_listing));
    }
    libtest_mimic::run(&arguments, trials)
}

/// Tests that start this program again, here or in a guest, pass the variable on.
fn start_noting_calls() -> Arc<Calls> {
    calls::build_witness();
    let calls = Calls::start();
    // SAFETY: there is no other thread yet.
    unsafe { env::set_var(FOLDER_VARIABLE, calls.folder()) };
    Arc::new(calls)
}

fn missing(case: &Case) -> Option<(Need, String)> {
    case.needs.iter().find_map(|need| Some((*need, need.missing()?)))
}

/// cargo-nextest comes here only when told to run skipped tests, and cannot skip them any more.
fn skip(reason: String) -> Result<Completion, Failed> {
    match env::var_os("NEXTEST") {
        Some(_) => Err(reason.into()),
        None => Ok(Completion::ignored_with(reason)),
    }
}

fn attempt(full_name: &str, case: &Case, is_alone: bool) -> Result<(), Failed> {
    // A daemon follows all children of its process, so other tests must not start any there.
    if !is_alone && case.needs.iter().any(|need| matches!(need, Need::Root)) {
        let output = succeeds(Command::new(env::current_exe()?).args(["--exact", full_name]));
        assert!(output.contains("ok. 1 passed"), "{output}");
    } else {
        // A failure leaves its files to be looked at.
        let folder = tempfile::TempDir::with_prefix(format!("hmtt-{}-", case.name))?.keep();
        (case.body)(&folder);
        std::fs::remove_dir_all(folder)?;
    }
    Ok(())
}

fn last_test(calls: Arc<Calls>, all: BTreeSet<String>, settled: mpsc::Receiver<String>) -> Trial {
    Trial::ignorable_test(LAST_TEST, move || {
        // The channel closes once every other test has ended or been filtered out.
        let unfinished = &all - &settled.iter().collect();
        if unfinished == all {
            return skip("cannot judge alone: it needs the other tests in the same run".into());
        }
        match judge(&calls.read(), &unfinished) {
            Verdict::Complete => Ok(Completion::Completed),
            Verdict::Untested(gaps) => Err(gaps.into()),
            Verdict::CannotJudge(reason) => skip(reason),
        }
    })
}
