//! What the hooks cannot do on this kernel, they say.

use std::path::Path;

use crate::support::{fails, hmtt, json, succeeds};

pub fn a_hook_says_what_it_cannot_do(folder: &Path) {
    let deep = folder.join("d/".repeat(300));
    std::fs::create_dir_all(&deep).unwrap();
    std::fs::copy("/bin/true", deep.join("true")).unwrap();
    let messages = |program: &Path, capture| {
        let mut record = hmtt();
        record.args(["record", "--heap", "off", "-o"]).arg(folder.join(capture)).arg("--");
        String::from_utf8(record.arg(program).output().unwrap().stderr).unwrap()
    };
    let complaint = "the hooks cannot name a file or cgroup that lies so deep";
    assert_eq!(messages(&deep.join("true"), "deep").matches(complaint).count(), 1);
    assert!(!messages(Path::new("/bin/true"), "shallow").contains("the hooks cannot"));
}

pub fn allows_fentry() -> Option<String> {
    let refusal = hmtt_sync_user::best_tier().ok().and_then(|best| best.refusal);
    refusal.is_none().then(|| "needs a kernel that refuses the fentry tier".into())
}

pub fn a_tier_that_is_refused_is_explained(folder: &Path) {
    let record = |tier: &[&str]| {
        let mut record = hmtt();
        record
            .current_dir(folder)
            .args(["record", "-o", "capture"])
            .args(tier)
            .args(["--", "true"]);
        record
    };
    let insisting = fails(&mut record(&["--tier", "fentry"]));
    succeeds(&mut record(&[]));
    let info = json(hmtt().current_dir(folder).args(["info", "capture"]));
    let refusal = info["refusal"].as_str().unwrap();
    assert!(info["tier"] == "tracepoints" && refusal.starts_with("the hook on "), "{info:#}");
    let text = succeeds(hmtt().current_dir(folder).args(["info", "capture"]));
    for message in [insisting, text, succeeds(hmtt().arg("doctor"))] {
        assert!(message.contains(refusal), "{message}");
    }
}
