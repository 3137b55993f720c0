use std::fs;
use std::path::Path;

use super::{
    A_FEW_PAGES, GUEST, LARGE, PIPELINE, assert_meets_the_bar, assert_rarely_wrong, assert_scores,
    info, run, share,
};
use crate::support::{Case, NEWEST_KERNEL, Need, cases, compile, hmtt, json, succeeds};

pub fn cases() -> Vec<Case> {
    cases![
        sort_meets_the_bar_and_is_reported_by_mapping: [GUEST],
        the_walk_meets_the_bar_above_4_gib: [GUEST],
        a_python_dict_meets_the_bar_on_the_newest_kernel: [Need::Guest(NEWEST_KERNEL), Need::Program("python3")],
        a_pipeline_on_two_cpus_meets_the_bar: [GUEST],
        a_flawed_bus_gives_unknowns_and_no_wrong_answers: [GUEST],
    ]
}

/// Blind, as a real card is.
const TRUTH: [&str; 4] = ["--truth", "--blind", "--llc", "256K"];

fn sort_meets_the_bar_and_is_reported_by_mapping(folder: &Path) {
    let mut random = fastrand::Rng::with_seed(2);
    let mut lines: Vec<String> = (0..30_000).map(|_| format!("{:020}\n", random.u64(..))).collect();
    fs::write(folder.join("big.txt"), lines.concat()).unwrap();
    let sorted = succeeds(run(folder, &TRUTH).args(["sort", "big.txt"]));
    lines.sort();
    assert!(sorted == lines.concat());

    let capture = folder.join("cap");
    let info = info(&capture);
    assert_meets_the_bar(&info["accuracy"]);
    assert_eq!(info["trust"]["finished"], true);
    let report = json(hmtt().arg("report").arg(&capture).args(["--by", "mapping"]));
    let rows = report["rows"].as_array().unwrap();
    assert!(rows.iter().any(|row| row["name"].as_str().unwrap().contains("libc.so")), "{report}");
    let traffic = rows.iter().flat_map(|row| [&row["reads"], &row["writes"]]);
    assert_eq!(traffic.map(|n| n.as_u64().unwrap()).sum::<u64>(), info["trust"]["accesses"]);

    assert_eq!(info["accuracy"]["without_truth"], 0);
    assert_a_cut_truth_shows(&capture, info["trust"]["accesses"].as_u64().unwrap());
}

fn assert_a_cut_truth_shows(capture: &Path, accesses: u64) {
    let truth = fs::File::options().write(true).open(capture.join("truth.zst")).unwrap();
    truth.set_len(truth.metadata().unwrap().len() / 2).unwrap();
    let unscored = info(capture)["accuracy"]["without_truth"].as_u64().unwrap();
    assert!((accesses / 10..accesses * 9 / 10).contains(&unscored), "{unscored} of {accesses}");
    assert!(succeeds(hmtt().arg("info").arg(capture)).contains("Not scored"));
    truth.set_len(0).unwrap();
    assert_eq!(info(capture)["accuracy"]["without_truth"], accesses);
}

fn the_walk_meets_the_bar_above_4_gib(folder: &Path) {
    let walk = compile::<&str>(folder, "examples/walk.c", &[]);
    succeeds(run(folder, &[&TRUTH[..], &LARGE].concat()).arg(walk).args(["columns", "10000", "1"]));
    assert_meets_the_bar(&info(&folder.join("cap"))["accuracy"]);
}

fn a_python_dict_meets_the_bar_on_the_newest_kernel(folder: &Path) {
    let script = "print(len({str(n): [n] for n in range(30000)}))";
    let flags = [&TRUTH[..], &["--kernel", NEWEST_KERNEL]].concat();
    assert_eq!(succeeds(run(folder, &flags).args(["python3", "-S", "-c", script])), "30000\n");
    assert_meets_the_bar(&info(&folder.join("cap"))["accuracy"]);
}

fn a_pipeline_on_two_cpus_meets_the_bar(folder: &Path) {
    succeeds(run(folder, &[&TRUTH[..], &LARGE].concat()).args(["sh", "-c", PIPELINE, "4"]));
    let accuracy = &info(&folder.join("cap"))["accuracy"];
    assert_rarely_wrong(accuracy);
    assert_scores(accuracy, &["/all/reads_of_unshared_frames"], 0.995, A_FEW_PAGES);
    assert_scores(accuracy, &["/reused"], 0.995, 0.000_1);
    // The bus does not say which of two CPUs has read a page that both have.
    assert_scores(accuracy, &["/shared"], 0.3, 0.000_1);
    assert!(accuracy["mean_candidates"].as_f64().unwrap() < 3.0, "{accuracy}");
}

fn a_flawed_bus_gives_unknowns_and_no_wrong_answers(folder: &Path) {
    let flags = [&TRUTH[..], &["--flaws", "reorder,prefetch,drop,outage,channel,drift"]].concat();
    succeeds(run(folder, &flags).args(["sh", "-c", PIPELINE, "6"]));
    let info = info(&folder.join("cap"));
    assert_rarely_wrong(&info["accuracy"]);
    assert!(share(&info["accuracy"], &["right"]) > 0.8, "{info}");
    assert!(info["trust"]["lost_records"].as_u64().unwrap() > 1024, "{info}");
}
