//! Why a guest has ended that should not have.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use nix::sys::signal::Signal;

/// `qemu` is its status, if it ended before we stopped it.
pub(crate) fn diagnose(console: &str, qemu: Option<ExitStatus>) -> String {
    let after = |start: &str| console.lines().find_map(|line| Some(line.split_once(start)?.1));
    let last_words = || {
        let lines = console.lines().take_while(|line| !line.contains("Kernel panic"));
        let lines: Vec<&str> = lines.filter(|line| !line.contains(CAUGHT)).collect();
        lines[lines.len().saturating_sub(4)..].join("\n")
    };
    let caught = || after(CAUGHT)?.split([' ', '\r']).next()?.parse().ok();
    let signal = qemu.and_then(|status| status.signal().or_else(caught));
    let out_of_memory = ["Out of memory", "deadlocked on memory"].map(after);
    let message = match (signal, after("hmtt: error: "), after("Kernel panic - not syncing: ")) {
        (Some(libc::SIGKILL), ..) => {
            "QEMU was killed by SIGKILL, as happens when the host runs out of memory".into()
        }
        (Some(signal), ..) => {
            let name =
                Signal::try_from(signal).map_or(format!("signal {signal}"), |s| s.to_string());
            format!("QEMU was killed by {name}\n{}", last_words())
        }
        _ if out_of_memory.iter().any(Option::is_some) => {
            "the guest ran out of memory: give it more with --memory".into()
        }
        (_, Some(error), _) => format!("in the guest: {error}"),
        (_, _, Some(panic)) if !panic.starts_with("Attempted to kill init") => {
            format!("the guest's kernel panicked: {panic}")
        }
        _ => format!("the guest ended too soon\n{}", last_words()),
    };
    message.trim_end().into()
}

/// What QEMU says before the number of a signal that it has caught.
const CAUGHT: &str = "terminating on signal ";
