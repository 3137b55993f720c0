//! `hmtt compare`, `hmtt counters` and `hmtt probe`.

mod compare;
mod counters;
mod gate;

use std::path::Path;

use self::gate::{
    a_deterministic_run_ignores_unrelated_files, a_gate_fails_growth_and_passes_moved_lines,
};
use crate::support::{Case, Need, cases, fails, hmtt, json};

pub fn cases() -> Vec<Case> {
    let others = cases![
        a_gate_fails_growth_and_passes_moved_lines: [Need::Guest("6.1"), Need::Seconds(90)],
        a_deterministic_run_ignores_unrelated_files: [Need::Guest("6.1"), Need::Seconds(60)],
        probe_sweeps_up_to_the_size_given,
    ];
    [compare::cases(), counters::cases(), others].into_iter().flatten().collect()
}

/// Where the steps lie depends on the machine and its load, so made-up curves test those.
fn probe_sweeps_up_to_the_size_given(_: &Path) {
    let probe = json(hmtt().args(["probe", "--max-size", "4MiB"]));
    let curve = probe["latency_curve"].as_array().unwrap();
    let (first, last) = (&curve[0], curve.last().unwrap());
    assert_eq!((first["size"].as_u64(), last["size"].as_u64()), (Some(4096), Some(4 << 20)));
    assert!(curve.iter().all(|point| point["ns"].as_f64().unwrap() > 0.0), "{probe}");
    assert!(fails(hmtt().args(["probe", "--max-size", "1K"])).contains("between 256K and 16G"));
}
