//! The annotator's score while the kernel moves the pages that it is scored on.

use std::path::Path;

use crate::support::{compile, hmtt, json, succeeds};
use crate::virtual_card::assert_scores;

const SCRIPT: &str = "modprobe --dirname \"$0\" zram; echo 64M > /sys/block/zram0/disksize
    mkswap -q /dev/zram0; swapon /dev/zram0; ./pressure 4; cat /proc/vmstat";
const MUST_HAPPEN: [&str; 6] = [
    "pswpout",
    "pswpin",
    "thp_fault_alloc",
    "thp_split_page",
    "thp_collapse_alloc",
    "pgmigrate_success",
];

pub fn accuracy_holds_while_pages_move(folder: &Path, series: &str) {
    compile::<&str>(folder, "cli/tests/system/page_tables/pressure.c", &[]);
    let mut run = hmtt();
    run.current_dir(folder)
        .args("run -o capture --truth --blind --cpus 2 --llc 256K --memory 6G --kernel".split(' '))
        .arg(series);
    let modules = hmtt_vm::Kernel::find(Some(series.as_ref())).unwrap().module_root.unwrap();
    let counters = succeeds(run.args(["--", "sh", "-ec", SCRIPT]).arg(modules));
    for counter in MUST_HAPPEN {
        let count = counters.lines().find_map(|line| line.strip_prefix(&format!("{counter} ")));
        assert!(count.is_some_and(|count| count != "0"), "no {counter}");
    }
    let accuracy = &json(hmtt().current_dir(folder).args(["info", "capture"]))["accuracy"];
    assert!(accuracy["checked"].as_u64().unwrap() > 100_000, "{accuracy}");
    assert_scores(accuracy, &["/private", "/reused"], 0.995, 0.000_1);
    assert_scores(accuracy, &[""], 0.9, 0.000_1);
}

/// The benchmark of the hooks' cost rests on this.
pub fn a_guest_can_count_instructions(folder: &Path) {
    let program = compile::<&str>(folder, "cli/tests/system/page_tables/count.c", &[]);
    let counted = succeeds(hmtt().args(["boot", "--count-instructions", "--"]).arg(program));
    assert!((20_000..21_000).contains(&counted.parse::<u32>().unwrap()), "{counted}");
}

/// As PostgreSQL's backends do on huge pages.
pub fn readers_through_a_shared_table_get_their_reads(folder: &Path) {
    compile::<&str>(folder, "cli/tests/system/page_tables/backends.c", &[]);
    let hmtt = |words: &str| {
        let mut command = hmtt();
        command.current_dir(folder).args(words.split(' '));
        command
    };
    let script = "echo 8 > /proc/sys/vm/nr_hugepages; ./backends";
    succeeds(hmtt("run -o capture --llc 256K --heap off -- sh -ec").arg(script));
    let report = json(&mut hmtt("report capture --by process"));
    let rows = report["rows"].as_array().unwrap().iter();
    let readers = rows.filter(|row| row["name"].as_str().unwrap().starts_with("reader"));
    let lines = (8 << 20) / 64;
    let reads: Vec<_> = readers.map(|row| row["reads"].as_u64().unwrap() * 10 / lines).collect();
    assert!(reads.len() == 2 && reads.iter().all(|tenths| (9..=10).contains(tenths)), "{report:#}");
}
