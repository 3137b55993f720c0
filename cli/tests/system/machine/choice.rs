//! Presets, files and `host`, and what the guest and later commands see of them.

use std::fs;
use std::path::Path;

use super::{Capture, GUEST};
use crate::support::{Case, cases, fails, hmtt, json, succeeds};

pub fn cases() -> Vec<Case> {
    cases![
        the_guest_sees_a_files_caches_and_compare_warns_of_them: [GUEST],
        an_impossible_machine_is_refused_before_a_guest_starts,
        the_probe_saves_a_machine_with_the_caches_that_the_system_reports,
    ]
}

fn the_guest_sees_a_files_caches_and_compare_warns_of_them(folder: &Path) {
    let text = "Base = \"SERVER\"\r\n\r\n[L2]\r\nSize = \"2 MiB\"\r\n[llc]\r\nsize = \"12M\"\r\nways = 12\r\n\
                [memory]\r\nhuge_pages = \"never\"\r\n";
    fs::write(folder.join("mine.toml"), text).unwrap();
    let script = "for level in 1_D 2_ 3_; do getconf LEVEL${level}CACHE_SIZE; done; cd /sys; \
                  cat devices/system/cpu/cpu0/cache/index[023]/size kernel/mm/transparent_hugepage/enabled";
    let mut run = hmtt();
    let seen = succeeds(
        run.current_dir(folder)
            .args("run -o own --machine mine.toml -- sh -c".split(' '))
            .arg(script),
    );
    assert_eq!(seen, "49152\n2097152\n12582912\n48K\n2048K\n12288K\nalways madvise [never]\n");

    let (own, simple) =
        (Capture(folder.join("own")), Capture::of(folder, "simple", "--machine Simple -- true"));
    assert_eq!(own.ask("info")["machine"]["l2"]["size"], 2 << 20);
    assert!(own.text("info").contains("8 × ddr4-8gb-x8-3200"));
    assert_eq!(own.ask("analyze rows")["channels"].as_array().unwrap().len(), 8);
    let info = simple.ask("info");
    assert_eq!(
        (&info["machine"]["name"], &info["card"]["cache"]["size"]),
        (&"simple".into(), &(8 << 20).into())
    );
    assert!(simple.ask("report")["rows"][0]["stall_ns"].is_null());
    assert!(fails(hmtt().args(["report", "--sort", "stall"]).arg(&simple.0)).contains("no stalls"));

    for (other, differs) in [(&simple, true), (&own, false)] {
        let output =
            hmtt().arg("compare").arg(&own.0).arg("--with").arg(&other.0).output().unwrap();
        let warnings = String::from_utf8_lossy(&output.stderr);
        assert!(
            output.status.success() && warnings.contains("the machines differ") == differs,
            "{warnings}"
        );
    }
}

fn an_impossible_machine_is_refused_before_a_guest_starts(folder: &Path) {
    fs::write(folder.join("upside-down.toml"), "[l2]\nsize = \"16M\"").unwrap();
    for (flags, reason) in [
        ("--machine upside-down.toml", "must be larger than [l2]"),
        ("--machine laptop", "desktop, server, host and simple"),
        ("--machine server --llc 256K", "--llc does not suit the machine server"),
    ] {
        let message = fails(
            hmtt()
                .current_dir(folder)
                .args(["run", "-o", "cap"])
                .args(flags.split(' '))
                .arg("true"),
        );
        assert!(message.contains(reason) && !folder.join("cap").exists(), "{message}");
    }
}

/// Timings vary, so only what the system reports is checked.
fn the_probe_saves_a_machine_with_the_caches_that_the_system_reports(folder: &Path) {
    let probe = json(hmtt().current_dir(folder).args(["probe", "--save", "this.toml"]));
    let saved = hmtt_machine::Spec::load(folder.join("this.toml").to_str().unwrap()).unwrap();
    assert_eq!(probe["machine"]["memory"]["latency_ns"], saved.memory.latency_ns);
    assert_eq!(probe["reported"]["caches"][0]["size"], saved.l1.size);

    let message = fails(
        hmtt().current_dir(folder).args("probe --max-size 256K --save small.toml".split(' ')),
    );
    assert!(message.contains("--max-size") && !folder.join("small.toml").exists(), "{message}");
}
