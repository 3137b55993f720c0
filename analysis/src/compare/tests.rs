//! Expected figures come from SciPy 1.17, by the call named beside each.

use super::statistics::*;
use super::*;

const FIRST: [f64; 7] = [102.0, 98.0, 110.0, 105.0, 99.0, 101.0, 97.0];
const SECOND: [f64; 6] = [108.0, 115.0, 104.0, 121.0, 111.0, 109.0];
const OPTIONS: Options =
    Options { confidence: 0.95, min_share: 0.01, warmup: None, goes_by_names: false };

#[track_caller]
fn assert_near<const N: usize>(found: [f64; N], expected: [f64; N]) {
    let near =
        found.iter().zip(expected).all(|(found, expected)| (found / expected - 1.0).abs() < 1e-8);
    assert!(near, "{found:?} is not {expected:?}");
}

fn runs(values: &[f64]) -> Vec<Run> {
    values.iter().map(|value| Run::from_iter([("row".into(), *value)])).collect()
}

#[test]
fn intervals_equal_scipys() {
    // ttest_1samp(FIRST, 0).confidence_interval(0.99)
    assert_near(mean(&FIRST, 0.99).interval.unwrap(), [95.35869482058604, 108.06987660798538]);
    // ttest_ind(SECOND, FIRST, equal_var=False).confidence_interval(0.95)
    let welch = difference(&FIRST, &SECOND, 0.95).interval.unwrap();
    assert_near(welch, [2.921645817675742, 16.3164494204195]);
}

#[test]
fn rank_tests_equal_scipys() {
    let test = |first: &[f64], second: &[f64]| {
        let RankTest { u, p } = rank_test(first, second);
        [u, p]
    };
    // mannwhitneyu(second, first, method=…): "exact", PermutationMethod(), "asymptotic"
    assert_near(test(&FIRST, &SECOND), [38.0, 0.013986013986013986]);
    let tied = test(&[1.0, 2.0, 2.0, 3.0, 3.0, 3.0], &[3.0, 3.0, 4.0, 4.0, 2.0]);
    assert_near(tied, [23.0, 0.21645021645021645]);
    let first: Vec<f64> = (0..40).map(|index| f64::from(index * 7 % 23)).collect();
    let second: Vec<f64> = (0..30).map(|index| f64::from(index * 5 % 19 + 5)).collect();
    assert_near(test(&first, &second), [721.0, 0.15225455723569606]);
}

#[test]
fn holm_steps_down_and_keeps_the_order() {
    assert_near(holm(&[0.04, 0.01, 0.03, 0.005]).try_into().unwrap(), [0.06, 0.03, 0.06, 0.02]);
}

#[test]
fn verdicts_follow_the_evidence() {
    let verdict = |before: &[f64], after: &[f64]| {
        compare(runs(before), runs(after), OPTIONS).unwrap().total.verdict
    };
    assert_eq!(verdict(&FIRST, &SECOND), Verdict::More);
    assert_eq!(verdict(&SECOND, &FIRST), Verdict::Less);
    assert_eq!(verdict(&FIRST, &FIRST), Verdict::NoDetectableDifference);
    assert_eq!(verdict(&[5.0; 4], &[5.0; 4]), Verdict::NoDetectableDifference);
    assert_eq!(verdict(&[1.0, 2.0, 3.0], &[901.0, 902.0, 903.0]), Verdict::TooFewRuns);
    assert_eq!(verdict(&[1.0], &[900.0]), Verdict::TooFewRuns);
}

#[test]
fn one_run_gives_no_interval() {
    let total = compare(runs(&[1.0]), runs(&[3.0]), OPTIONS).unwrap().total;
    assert_eq!(total.difference, Estimate { value: 2.0, interval: None });
}

#[test]
fn warm_up_is_dropped_only_from_the_start() {
    let warmup =
        |values: &[f64]| compare(runs(values), runs(&FIRST), OPTIONS).unwrap().before.warmup;
    assert_eq!(warmup(&[300.0, 180.0, 102.0, 98.0, 103.0, 99.0, 101.0, 97.0]), 2);
    assert_eq!(warmup(&[102.0, 98.0, 300.0, 103.0, 99.0, 101.0, 97.0]), 0);
    assert_eq!(warmup(&[1001.0, 1000.0, 1000.0, 1000.0, 1000.0]), 0);
    assert_eq!(warmup(&FIRST), 0);
    assert!(compare(runs(&FIRST), runs(&SECOND), Options { warmup: Some(6), ..OPTIONS }).is_err());
}

#[test]
fn small_rows_are_tested_as_one_and_missing_rows_are_zero() {
    let run = |rows: &[(&str, f64)]| {
        rows.iter().map(|(name, value)| (name.to_string(), *value)).collect()
    };
    let before = vec![run(&[("old", 900.0), ("a", 1.0)])];
    let after = vec![run(&[("new", 700.0), ("b", 3.0)])];
    let rows = compare(before, after, OPTIONS).unwrap().rows;
    let changes: Vec<_> = rows.iter().map(|row| (&*row.name, row.difference.value)).collect();
    assert_eq!(changes, [("old", -900.0), ("new", 700.0), ("[2 smaller rows]", 2.0)]);
}

#[test]
fn many_rows_of_noise_seldom_give_a_finding_but_a_real_change_does() {
    let mut random = fastrand::Rng::with_seed(7);
    let mut set = |first_row: f64| -> Vec<Run> {
        let mean = |row| if row == 0 { first_row } else { 100.0 };
        let mut run = || (0..20).map(|row| (row.to_string(), mean(row) + random.f64())).collect();
        (0..8).map(|_| run()).collect()
    };
    let mut false_findings = 0;
    for _ in 0..100 {
        let rows = compare(set(100.0), set(102.0), OPTIONS).unwrap().rows;
        assert_eq!((&*rows[0].name, rows[0].verdict), ("0", Verdict::More));
        let wrong = rows[1..].iter().any(|row| row.verdict != Verdict::NoDetectableDifference);
        false_findings += u32::from(wrong);
    }
    // Without the correction, about 60.
    assert!(false_findings <= 10, "{false_findings} of 100 comparisons");
}

#[test]
fn names_alone_follow_moved_lines_or_else_join_them() {
    let changes = |before: &[(&str, f64)], after: &[(&str, f64)]| {
        let run = |rows: &[(&str, f64)]| {
            vec![rows.iter().map(|(name, value)| (name.to_string(), *value)).collect()]
        };
        let rows = compare(run(before), run(after), Options { goes_by_names: true, ..OPTIONS })
            .unwrap()
            .rows;
        Vec::from_iter(rows.iter().map(|row| format!("{} {}", row.name, row.difference.value)))
            .join("; ")
    };
    let before = [("f (a.c:9)", 50.0), ("f (a.c:10)", 30.0), ("f (b.c:1)", 20.0)];
    let moved = [("f (a.c:10)", 57.0), ("f (a.c:11)", 31.0), ("f (b.c:1)", 20.0)];
    assert_eq!(changes(&before, &moved), "f (a.c:9 → 10) 7; f (a.c:10 → 11) 1; f (b.c:1) 0");
    assert_eq!(changes(&before, &moved[1..]), "f (a.c) -49; f (b.c:1) 0");
    assert_eq!(
        changes(&[("f (a+0x9) | x", 5.0)], &[("f (a+0x1f) | x", 6.0)]),
        "f (a+0x9 → 0x1f) | x 1"
    );
}
