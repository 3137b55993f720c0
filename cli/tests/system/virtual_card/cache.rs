//! The folder of kernels and saved guests, as a user without root has it.

use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io::{BufRead, BufReader};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, geteuid};

use super::{GUEST, heeding_ctrl_c};
use crate::support::{Case, HMTT, cases, fails, hmtt, succeeds};

const NOBODY: u32 = 65534;

pub fn cases() -> Vec<Case> {
    cases![
        setup_checks_a_kernel_and_names_what_is_missing: [GUEST],
        a_locked_cache_is_waited_for_and_a_cut_guest_replaced: [GUEST],
    ]
}

/// `hmtt`, whose home is `folder`. For root, as another user, who may not reach the build folder.
fn as_a_user(folder: &Path) -> Command {
    let copy = folder.join("hmtt");
    if !copy.exists() {
        succeeds(Command::new("install").arg(HMTT).arg(&copy));
        fs::set_permissions(folder, Permissions::from_mode(0o777)).unwrap();
    }
    let mut command = Command::new(copy);
    command.current_dir(folder).env("HOME", folder).env_remove("XDG_CACHE_HOME");
    if geteuid().is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    command.env_remove("HMTT_LOG");
    command
}

fn setup_checks_a_kernel_and_names_what_is_missing(folder: &Path) {
    let image = succeeds(hmtt().args(["setup", "--kernel", "6.1"]));
    assert!(image.contains("/vmlinuz-6.1.") && Path::new(image.trim()).is_file(), "{image}");
    let message = fails(as_a_user(folder).args(["setup", "--check", "--kernel", "6.12"]));
    assert!(message.contains("hmtt setup --kernel 6.12"), "{message}");
    assert_eq!(fs::read_dir(folder.join(".cache/hmtt/kernels")).unwrap().count(), 0);

    let home = folder.join("read-only");
    fs::create_dir(&home).and(fs::set_permissions(&home, Permissions::from_mode(0o555))).unwrap();
    let message = fails(as_a_user(folder).arg("setup").env("HOME", home));
    assert!(
        message.contains("Permission denied") && message.contains("XDG_CACHE_HOME"),
        "{message}"
    );
}

fn a_locked_cache_is_waited_for_and_a_cut_guest_replaced(folder: &Path) {
    let cache = folder.join(OsStr::from_bytes(b"not UTF-8, \xff"));
    let image = succeeds(hmtt().args(["setup", "--check", "--kernel", "6.1"]));
    // The kernel, with only the modules that a guest loads.
    let copy = r#"cd "${1%/*/boot/*}" && release=${1##*vmlinuz-} && to=$0/hmtt/kernels &&
        mkdir -p "$to" "$0/hmtt/guests" && find "$release" -type f | grep -E \
            'vmlinuz|/modules\.|virtio|fuse|9p|netfs|fscache' | xargs cp --parents -t "$to" &&
        chmod -R a+rwX "$0""#;
    succeeds(Command::new("sh").args(["-c", copy]).arg(&cache).arg(image.trim()));
    let run = |capture: &str| {
        let mut command = as_a_user(folder);
        command.env("XDG_CACHE_HOME", &cache).args(["run", "--memory", "256M", "-o", capture]);
        command.args(["--", "sh", "-c", r#"mkfifo "$0.fifo" && id -u >"$0.user""#, capture]);
        command
    };

    let lock = File::open(cache.join("hmtt/guests")).unwrap();
    lock.lock().unwrap();
    let waiting = |capture| {
        let mut child = heeding_ctrl_c(&mut run(capture)).stderr(Stdio::piped()).spawn().unwrap();
        let mut message = String::new();
        BufReader::new(child.stderr.as_mut().unwrap()).read_line(&mut message).unwrap();
        assert!(message.contains("waiting for another hmtt"), "{message}");
        child
    };
    for signal in [Signal::SIGINT, Signal::SIGTERM] {
        let child = waiting("never");
        kill(Pid::from_raw(child.id() as i32), signal).unwrap();
        let output = child.wait_with_output().unwrap();
        assert!(String::from_utf8_lossy(&output.stderr).contains("interrupted"), "{output:?}");
        assert!(output.status.code() == Some(125) && !folder.join("never").exists());
    }
    let child = waiting("first");
    lock.unlock().unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success(), "{output:?}");

    let saved = fs::read_dir(cache.join("hmtt/guests")).unwrap().next().unwrap().unwrap().path();
    File::options().write(true).open(&saved).unwrap().set_len(1 << 20).unwrap();
    succeeds(&mut run("second"));
    assert!(saved.metadata().unwrap().len() > 1 << 20);
    let user = if geteuid().is_root() { NOBODY } else { geteuid().as_raw() };
    assert_eq!(fs::read_to_string(folder.join("second.user")).unwrap(), format!("{user}\n"));
}
