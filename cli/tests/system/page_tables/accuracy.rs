//! The annotator's score while the kernel moves the pages that it is scored on.

use std::fs::File;
use std::path::Path;

use crate::support::{compile, hmtt, json, succeeds};

const SCRIPT: &str = "mkswap -q /dev/nvme0n1; swapon /dev/nvme0n1; ./pressure 4; cat /proc/vmstat";
const MUST_HAPPEN: [&str; 6] =
    ["pswpout", "pswpin", "thp_fault_alloc", "thp_split_page", "thp_collapse_alloc", "pgmigrate_success"];

pub fn accuracy_holds_under_huge_pages_swap_and_compaction(folder: &Path) {
    compile::<&str>(folder, "cli/tests/system/page_tables/pressure.c", &[]);
    File::create(folder.join("swap")).unwrap().set_len(64 << 20).unwrap();
    let mut run = hmtt();
    run.current_dir(folder).args("run -o capture --truth --cpus 2 --llc 256K --disk swap".split(' '));
    let counters = succeeds(run.args(["--", "sh", "-ec", SCRIPT]));
    for counter in MUST_HAPPEN {
        let count = counters.lines().find_map(|line| line.strip_prefix(&format!("{counter} ")));
        assert!(count.is_some_and(|count| count != "0"), "no {counter}");
    }
    let accuracy = &json(hmtt().current_dir(folder).args(["info", "capture"]))["accuracy"];
    let [checked, right, ambiguous, wrong] =
        ["checked", "right", "ambiguous", "wrong"].map(|key| accuracy[key].as_u64().unwrap());
    assert!(checked > 100_000, "{accuracy}");
    assert!((right + ambiguous) * 1000 >= checked * 999 && wrong * 10_000 <= checked, "{accuracy}");
}
