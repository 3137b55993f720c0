//! What every command does with the files that users name.

mod inputs;
mod outputs;
mod text;

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::support::{Case, HMTT, succeeds};

pub fn cases() -> Vec<Case> {
    [outputs::cases(), inputs::cases(), text::cases()].into_iter().flatten().collect()
}

/// Runs in `folder`, with `hmtt` on the path, and stops at the first failure.
pub fn shell(folder: &Path, script: &str) -> Command {
    let own = Path::new(HMTT).with_file_name("");
    let path = format!("{}:{}", own.display(), std::env::var("PATH").unwrap());
    let mut command = Command::new("sh");
    command.current_dir(folder).env("PATH", path).args(["-ec", script]);
    command
}

/// As [`shell`], but a file's mode binds even root.
fn unprivileged(folder: &Path, script: &str) -> Command {
    let dropping = "setpriv --bounding-set=-all --inh-caps=-all";
    let prefix = if nix::unistd::geteuid().is_root() { dropping } else { "" };
    let mut command = shell(folder, &format!("exec {prefix} sh -ec \"$0\""));
    command.arg(script);
    command
}

/// Every name below `folder`, and the checksum of every file.
fn inventory(folder: &Path) -> String {
    succeeds(&mut shell(folder, "find . -print -type f -exec cksum {} + | sort"))
}

fn read(folder: &Path, name: &str) -> String {
    fs::read_to_string(folder.join(name)).unwrap()
}

/// The standard error of a command that must end by itself, and not in success.
fn refusal(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(matches!(output.status.code(), Some(1 | 2 | 125)), "{command:?}: {output:?}");
    String::from_utf8_lossy(&output.stderr).into_owned()
}

#[track_caller]
pub fn assert_says(text: &str, expected: &str) {
    assert!(text.contains(expected), "no {expected:?} in: {text}");
}
