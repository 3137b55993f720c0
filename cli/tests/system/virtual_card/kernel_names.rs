//! The names of the kernel's memory, for a program whose use of it is known.

use std::path::Path;

use serde_json::Value;

use super::{GUEST, info, run};
use crate::support::{Case, Need, cases, compile, hmtt, json, on_each_kernel, succeeds};

/// As `kernel_work.c` has them.
const LINES: u64 = (1 << 20) / 64;
const PASSES: u64 = 4;
const FILES: u64 = 4000;

pub fn cases() -> Vec<Case> {
    let each =
        on_each_kernel("the_kernels_memory_has_its_names", has_its_names, |_| vec![Need::Root]);
    let others = cases![
        a_census_names_what_a_loss_has_hidden: [GUEST],
        without_names_the_kernel_keeps_its_kinds: [GUEST, Need::Root],
    ];
    each.into_iter().chain(others).collect()
}

fn trace(folder: &Path, flags: &[&str], arguments: &[&str]) -> Value {
    let program = compile::<&str>(folder, "cli/tests/system/virtual_card/kernel_work.c", &[]);
    let flags = [&["--heap", "off", "--llc", "256K"], flags].concat();
    succeeds(run(folder, &flags).arg(program).args(arguments));
    report(folder, &["--by", "site"])
}

fn report(folder: &Path, words: &[&str]) -> Value {
    json(hmtt().arg("report").arg(folder.join("cap")).args(words))
}

fn reads(report: &Value, is_wanted: impl Fn(&str) -> bool) -> u64 {
    let rows = report["rows"].as_array().unwrap().iter();
    let rows = rows.filter(|row| is_wanted(row["name"].as_str().unwrap()));
    rows.map(|row| row["reads"].as_u64().unwrap()).sum()
}

fn has_its_names(folder: &Path, series: &str) {
    let by_site = trace(folder, &["--kernel", series], &[]);
    let of = |name: &str| reads(&by_site, |it| it == name);
    // Each line is fetched when it is cleared, and for each pass.
    let own = format!("[page cache] {}/a file", folder.canonicalize().unwrap().display());
    let once_and_again = [
        (&*own, PASSES),
        ("[page cache] /dev/shm/shared", PASSES),
        ("[pipe buffers]", 1),
        ("[network buffers]", 1),
    ];
    for (name, passes) in once_and_again {
        let tenths = of(name) * 10 / ((1 + passes) * LINES);
        assert!((9..=11).contains(&tenths), "{name}: {} in {by_site:#}", of(name));
    }
    let at_least = [
        ("[slab] dentry", 2 * FILES),
        ("[slab] shmem_inode_cache", 8 * FILES),
        ("[hash table] dentry_hashtable", FILES / 2),
        ("[kernel stacks]", 40 * 50),
        ("[page structures]", 500),
        ("[per-cpu] runqueues", 10),
        // The kernel has had this one's frames since it started.
        ("[slab] kmem_cache", 10),
    ];
    for (name, least) in at_least {
        assert!(of(name) >= least, "{name}: {} in {by_site:#}", of(name));
    }
    assert!(reads(&by_site, |name| name.starts_with("[kernel data] jiffies")) > 0, "{by_site:#}");
    let unnamed =
        reads(&by_site, |name| ["[kernel other]", "[page cache]", "[slab]"].contains(&name));
    assert!(unnamed * 20 < reads(&by_site, |name| name.starts_with('[')), "{by_site:#}");

    let by_process = report(folder, &["--by", "process"]);
    assert_eq!(reads(&by_process, |name| name.contains("] ") || name == "[pipe buffers]"), 0);
    let columns = ["--format", "csv", "--columns", "op,kernel_name"];
    let exported = succeeds(hmtt().arg("export").arg(folder.join("cap")).args(columns));
    for name in ["[pipe buffers]", "[per-cpu] runqueues"] {
        assert_eq!(
            exported.lines().filter(|line| line.strip_prefix("R,") == Some(name)).count() as u64,
            of(name)
        );
    }
    let filtered = report(folder, &["--by", "object", "--object", "[slab] dentry"]);
    assert_eq!(reads(&filtered, |name| name == "[slab] dentry"), of("[slab] dentry"));
    assert_eq!(reads(&filtered, |name| !name.starts_with("[slab] dentry")), 0);
}

fn a_census_names_what_a_loss_has_hidden(folder: &Path) {
    let by_site = trace(folder, &[], &["lose"]);
    assert!(info(&folder.join("cap"))["trust"]["lost_events"].as_u64().unwrap() > 100);
    let named = reads(&by_site, |name| name == "[page cache] /dev/shm/unseen");
    assert_eq!((named + LINES / 2) / LINES, PASSES, "{named} in {by_site:#}");
}

fn without_names_the_kernel_keeps_its_kinds(folder: &Path) {
    let by_site = trace(folder, &["--kernel-names=off"], &[]);
    assert_eq!(
        reads(&by_site, |name| name.starts_with("[slab]") || name.starts_with("[page cache] ")),
        0
    );
    assert!(reads(&by_site, |name| name == "[page cache]") >= 2 * PASSES * LINES, "{by_site:#}");
}
