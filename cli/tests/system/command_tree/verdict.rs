//! The last test of a run, which judges what the others gave to `hmtt`.

use std::collections::BTreeSet;
use std::ffi::OsString;

use super::coverage::never_given;

/// What only hardware can test, and why. The simulated card and the guests leave nothing so far.
const NEEDS_HARDWARE: &[(&str, &str)] = &[];

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Complete,
    Untested(String),
    /// A test that did not run to its end might have given what is missing.
    CannotJudge(String),
}

/// `unfinished` are the tests that were filtered out, were skipped or failed.
pub fn judge(calls: &[Vec<OsString>], unfinished: &BTreeSet<String>) -> Verdict {
    weigh(never_given(calls), NEEDS_HARDWARE, unfinished)
}

pub(super) fn weigh(
    mut missing: BTreeSet<String>,
    exceptions: &[(&str, &str)],
    unfinished: &BTreeSet<String>,
) -> Verdict {
    const MOST_NAMED: usize = 3;

    for (exception, reason) in exceptions {
        if !missing.remove(*exception) {
            let stale = format!("`{exception}` is tested or gone, yet excepted as: {reason}");
            return Verdict::Untested(stale);
        }
    }
    let list: String = missing.iter().map(|name| format!("\n  hmtt {name}")).collect();
    match (missing.len(), unfinished.len()) {
        (0, _) => Verdict::Complete,
        (_, 0) => Verdict::Untested(format!("no system test gives these to the binary:{list}")),
        (_, count) => {
            let named: Vec<&str> = unfinished.iter().take(MOST_NAMED).map(String::as_str).collect();
            Verdict::CannotJudge(format!(
                "cannot judge, as {count} tests were filtered out, skipped or failed, such as {}. \
                 The others did not give:{list}",
                named.join(", ")
            ))
        }
    }
}
