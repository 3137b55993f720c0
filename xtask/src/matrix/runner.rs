//! Runs system tests on one kernel and one QEMU.

use std::ffi::OsString;
use std::fmt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Mutex;
use std::thread;

use anyhow::Result;

use crate::shell::{cargo, output, profile_folder, run};

pub const PROFILE: &str = "quick";
/// The series for which the system tests make their `…_on_linux_6_1` cases.
const KERNELS_VARIABLE: &str = "HMTT_TEST_KERNELS";

/// A cell shows the worst of its tests, which comes last here.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Passed,
    Skipped,
    Failed,
    NoTest,
}

impl Verdict {
    /// From what the run of a single test has printed.
    fn of(has_succeeded: bool, printed: &str) -> Self {
        let summary = printed.lines().rfind(|line| line.starts_with("test result: "));
        match summary.filter(|_| has_succeeded) {
            Some(line) if line.contains("ok. 1 passed; 0 failed; 0 ignored") => Self::Passed,
            Some(line) if line.contains("ok. 0 passed; 0 failed; 1 ignored") => Self::Skipped,
            Some(_) => Self::NoTest,
            None => Self::Failed,
        }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, output: &mut fmt::Formatter) -> fmt::Result {
        output.write_str(match self {
            Self::Passed => "passed",
            Self::Skipped => "**skipped**",
            Self::Failed => "**failed**",
            Self::NoTest => "**no test**",
        })
    }
}

/// With the system tests, whose dependencies would otherwise cause a second build.
pub fn build_hmtt() -> Result<PathBuf> {
    run(cargo().args(["build", "--profile", PROFILE, "--workspace", "--test=system"]))?;
    Ok(profile_folder(PROFILE)?.join("hmtt"))
}

pub struct Tests<'a> {
    pub series: &'a str,
    /// Has the QEMU.
    pub path: OsString,
}

impl Tests<'_> {
    fn command(&self) -> Command {
        let mut cargo = cargo();
        cargo.args(["test", "--profile", PROFILE, "--workspace", "--test=system", "--"]);
        cargo.env(KERNELS_VARIABLE, self.series).env("PATH", &self.path);
        cargo
    }

    pub fn names(&self) -> Result<Vec<String>> {
        let list = output(self.command().arg("--list"))?;
        Ok(list.lines().filter_map(|line| line.strip_suffix(": test")).map(String::from).collect())
    }

    /// One on each core. Each runs by its name, so that a skip cannot hide among passes.
    pub fn run<'a>(&self, names: &[&'a str]) -> Vec<(&'a str, Verdict)> {
        let waiting = Mutex::new(names.iter());
        let next = || waiting.lock().expect("nothing panics here").next();
        let work =
            || -> Vec<_> { std::iter::from_fn(next).map(|&it| (it, self.one(it))).collect() };
        let cores = thread::available_parallelism().map_or(1, usize::from);
        thread::scope(|scope| {
            let workers: Vec<_> = (0..cores).map(|_| scope.spawn(work)).collect();
            workers.into_iter().flat_map(|it| it.join().expect("nothing panics here")).collect()
        })
    }

    fn one(&self, name: &str) -> Verdict {
        let (has_succeeded, printed) = match self.command().args(["--exact", name]).output() {
            Ok(it) => (it.status.success(), [it.stderr, it.stdout].concat()),
            Err(error) => (false, error.to_string().into()),
        };
        let printed = String::from_utf8_lossy(&printed);
        let verdict = Verdict::of(has_succeeded, &printed);
        eprintln!("  {name}: {verdict}");
        if verdict != Verdict::Passed {
            eprintln!("{printed}");
        }
        verdict
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_test_that_ran_and_ended_well_has_passed() {
        let summary = |counts| format!("\ntest result: ok. {counts}; 0 measured; 9 filtered out\n");
        let passed = summary("1 passed; 0 failed; 0 ignored");
        assert_eq!(Verdict::of(true, &passed), Verdict::Passed);
        assert_eq!(Verdict::of(false, &passed), Verdict::Failed);
        assert_eq!(Verdict::of(true, ""), Verdict::Failed);
        assert_eq!(Verdict::of(true, &summary("0 passed; 0 failed; 1 ignored")), Verdict::Skipped);
        assert_eq!(Verdict::of(true, &summary("0 passed; 0 failed; 0 ignored")), Verdict::NoTest);
    }
}
