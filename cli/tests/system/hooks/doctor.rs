use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::support::{Case, HMTT, Need, cases, fails, hmtt, json};

pub fn cases() -> Vec<Case> {
    cases![
        the_doctor_passes_a_machine_that_works: [Need::Root, Need::Guest("6.1")],
        the_doctor_has_a_fix_for_all_that_a_bare_machine_lacks: [Need::Root],
        the_module_source_replaces_nothing,
    ]
}

fn the_doctor_passes_a_machine_that_works(_: &Path) {
    let checks = json(hmtt().arg("doctor"));
    for name in ["qemu", "guest", "kernel", "btf", "privileges", "tier"] {
        assert_eq!(checks[name]["ok"], true, "{checks:#}");
    }
}

fn the_doctor_has_a_fix_for_all_that_a_bare_machine_lacks(folder: &Path) {
    // A user namespace takes away the right to load hooks, and a mount hides the kernel's types.
    let script = "mount -t tmpfs none /sys/kernel/btf && PATH=. exec \"$0\" doctor --json";
    let mut doctor = Command::new("unshare");
    doctor.args(["--map-root-user", "--mount", "sh", "-c", script, HMTT]).current_dir(folder);
    let output =
        doctor.env("XDG_CACHE_HOME", folder).env("XDG_CONFIG_HOME", folder).output().unwrap();
    assert_eq!(output.status.code(), Some(1), "{output:?}");
    let checks: Value = serde_json::from_slice(&output.stdout).unwrap();
    let fixes = [
        ("qemu", "apt-get install qemu-system-x86"),
        ("guest", "hmtt setup"),
        ("btf", "CONFIG_DEBUG_INFO_BTF"),
        ("tier", "checks above"),
        ("card", "card.toml"),
    ];
    for (name, fix) in fixes {
        assert_eq!(checks[name]["ok"], false, "{checks:#}");
        assert!(checks[name]["fix"].to_string().contains(fix), "{checks:#}");
    }

    let mut doctor = Command::new("unshare");
    let output = doctor.args(["--map-root-user", HMTT, "doctor"]).output().unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    assert!(text.contains("no  privileges  root may not load eBPF programs here"), "{text}");
}

fn the_module_source_replaces_nothing(folder: &Path) {
    fs::write(folder.join("Makefile"), "mine").unwrap();
    assert!(fails(hmtt().args(["doctor", "--module-source"]).arg(folder)).contains("exists"));
    assert_eq!(fs::read_to_string(folder.join("Makefile")).unwrap(), "mine");
}
