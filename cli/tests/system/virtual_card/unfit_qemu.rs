//! A QEMU that cannot hold the card is refused before any boot. Scripts stand in for such builds.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

use super::{GUEST, run};
use crate::support::{Case, Need, cases, hmtt, succeeds};

const QEMU: &str = "qemu-system-x86_64";

pub fn cases() -> Vec<Case> {
    cases![
        run_and_doctor_refuse_an_unfit_qemu_in_the_same_words: [GUEST, Need::Program("bash")],
        a_qemu_without_the_trace_log_is_refused_for_a_disk_alone: [GUEST, Need::Program("bash")],
        releases_that_hide_devices_are_refused_for_a_deterministic_run: [GUEST, Need::Program("bash")],
    ]
}

/// Puts a QEMU into `folder` that runs `script`, and then the real one.
fn fake(folder: &Path, script: &str) {
    let real = succeeds(Command::new("which").arg(QEMU));
    let text = format!("#!/bin/bash\n{script}\nexec '{}' \"$@\"\n", real.trim());
    fs::write(folder.join("script"), text).unwrap();
    // By another process: a file that a thread of ours has open for writing cannot be run.
    succeeds(Command::new("cp").args(["script", QEMU]).current_dir(folder));
    fs::set_permissions(folder.join(QEMU), fs::Permissions::from_mode(0o755)).unwrap();
}

fn with_fake<'a>(folder: &Path, command: &'a mut Command) -> &'a mut Command {
    command.env("PATH", format!("{}:{}", folder.display(), std::env::var("PATH").unwrap()))
}

/// The one line with which `run` ends, having fetched no kernel and made no capture.
fn refusal(folder: &Path, flags: &[&str]) -> String {
    let mut command = run(folder, flags);
    let output = with_fake(folder, &mut command).env("XDG_CACHE_HOME", folder).arg("true").output();
    let output = output.unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.code() == Some(125) && message.lines().count() == 1, "{message}");
    assert!(!folder.join("hmtt").exists() && !folder.join("cap").exists());
    message
}

fn doctor(folder: &Path) -> Value {
    let output = with_fake(folder, hmtt().args(["doctor", "--json"])).output().unwrap();
    serde_json::from_slice(&output.stdout).unwrap()
}

fn run_and_doctor_refuse_an_unfit_qemu_in_the_same_words(folder: &Path) {
    let old = "echo QEMU emulator version 6.2.0; exit";
    let no_plugins = "[[ $* != *-plugin* ]] ||
        { echo 'qemu: -plugin x: plugin interface not enabled in this build' >&2; exit 1; }";
    // The real QEMU then refuses whichever version we claim.
    let unknown_interface = "export HMTT_PLUGIN_VERSION=99";
    let no_devices = r#"if [[ $* =~ fd=([0-9]+) ]]; then
        printf '%s\n' '{"return": {}}' '{"error": {"desc": "not found"}}' >&"${BASH_REMATCH[1]}"
        exec cat <&"${BASH_REMATCH[1]}"
    fi"#;
    for (script, lack, fix) in [
        (old, "6.2.0", "7.2 or later"),
        (no_plugins, "lacks plugins", "--enable-plugins"),
        (unknown_interface, "lacks a plugin interface", "a newer hmtt"),
        (no_devices, "lacks the device", "a full build"),
    ] {
        fake(folder, script);
        let message = refusal(folder, &[]);
        assert!(message.contains(lack) && message.contains(fix), "{message}");
        let checks = doctor(folder);
        assert!(checks["qemu"]["ok"] == false && checks["guest"]["ok"] == false, "{checks:#}");
        assert!(checks["qemu"]["finding"].to_string().contains(lack), "{checks:#}");
        assert!(checks["qemu"]["fix"].to_string().contains(fix), "{checks:#}");
    }
}

fn a_qemu_without_the_trace_log_is_refused_for_a_disk_alone(folder: &Path) {
    fake(folder, "");
    assert!(!doctor(folder)["qemu"]["finding"].to_string().contains("--disk"));

    // As with another backend, the events exist and the log stays empty.
    fake(folder, r#"[[ $1 == --version ]] || set -- "$@" -D /dev/null"#);
    fs::write(folder.join("disk"), [0; 4096]).unwrap();
    let message = refusal(folder, &["--disk", "disk"]);
    assert!(message.contains("--enable-trace-backends=log"), "{message}");
    let qemu = &doctor(folder)["qemu"];
    assert!(qemu["ok"] == true && qemu["finding"].to_string().contains("--disk"), "{qemu}");
    succeeds(with_fake(folder, &mut run(folder, &[])).arg("true"));
}

fn releases_that_hide_devices_are_refused_for_a_deterministic_run(folder: &Path) {
    let hiding = ["10.1.0", "10.2.3", "11.0.4", "11.1.1"];
    for release in hiding.into_iter().chain(["10.0.2", "11.0.5", "11.1.2", "11.2.0"]) {
        let banner = format!("echo QEMU emulator version {release}");
        fake(folder, &format!("[[ $1 != --version ]] || exec {banner}"));
        let finding = doctor(folder)["qemu"]["finding"].to_string();
        assert_eq!(finding.contains("--deterministic"), hiding.contains(&release), "{finding}");
        if hiding.contains(&release) {
            let message = refusal(folder, &["--deterministic"]);
            assert!(message.contains(release) && message.contains("11.1.2"), "{message}");
        }
    }
}
