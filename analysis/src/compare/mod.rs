//! Two sets of runs: did anything change, or is that noise?
//!
//! The whole is tested on its own. The rows are tested as one family, so that many rows give no
//! more false findings than one.

mod metric;
mod moved;
mod run;
mod statistics;
#[cfg(test)]
mod tests;

use std::cmp::Ordering;
use std::collections::BTreeMap;

use hmtt_annotate::Trust;
use serde::Serialize;

pub use metric::{MeasureError, Metric};
pub use run::Run;
pub use statistics::Estimate;

#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// Between 0 and 1, both excluded.
    pub confidence: f64,
    /// Rows with a smaller share of all runs together are tested as one.
    pub min_share: f64,
    /// Runs to drop from the start of each set; `None` finds them.
    pub warmup: Option<usize>,
    /// Follow moved lines by the rows' names alone, as a saved report has no more.
    pub goes_by_names: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("{runs} runs less {warmup} of warm-up leave nothing to compare: lower --warmup")]
pub struct NoRuns {
    runs: usize,
    warmup: usize,
}

#[derive(Debug, Serialize)]
pub struct Comparison {
    pub confidence: f64,
    /// All runs are deterministic, so one a side is enough for a verdict.
    pub exact: bool,
    pub before: Set,
    pub after: Set,
    pub total: Row,
    /// Largest change first.
    pub rows: Vec<Row>,
    /// With this many runs in each set, a change in any one row could be detected.
    pub runs_needed: usize,
}

#[derive(Debug, Serialize)]
pub struct Set {
    /// Those compared, after the warm-up.
    pub runs: usize,
    pub warmup: usize,
    /// Of each run compared.
    pub trust: Vec<Trust>,
}

#[derive(Debug, Serialize)]
pub struct Row {
    pub name: String,
    pub before: Estimate,
    pub after: Estimate,
    /// The mean after, less the mean before.
    pub difference: Estimate,
    pub p: f64,
    pub p_corrected: f64,
    pub verdict: Verdict,
    pub values_before: Vec<f64>,
    pub values_after: Vec<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(into = "&'static str")]
pub enum Verdict {
    More,
    Less,
    NoDetectableDifference,
    /// No values at all could have shown a difference.
    TooFewRuns,
}

impl From<Verdict> for &'static str {
    fn from(verdict: Verdict) -> Self {
        match verdict {
            Verdict::More => "more",
            Verdict::Less => "less",
            Verdict::NoDetectableDifference => "no detectable difference",
            Verdict::TooFewRuns => "too few runs",
        }
    }
}

/// Each set lists its runs in the order in which they were made.
pub fn compare(
    mut before: Vec<Run>,
    mut after: Vec<Run>,
    options: Options,
) -> Result<Comparison, NoRuns> {
    let follow = if options.goes_by_names { moved::follow_by_names } else { moved::follow };
    follow(&mut before, &mut after);
    let exact = before.iter().chain(&after).all(|run| run.is_exact);
    let (before_set, before) = steady(&before, options.warmup)?;
    let (after_set, after) = steady(&after, options.warmup)?;
    let total = Samples { name: "total".into(), before: totals(before), after: totals(after) };
    let total = judge(vec![total], options.confidence, exact).remove(0);
    let samples = samples(before, after, options.min_share);
    let family = samples.iter().filter(|row| row.varies()).count();
    let mut rows = judge(samples, options.confidence, exact);
    rows.sort_by(|one, other| other.difference.value.abs().total_cmp(&one.difference.value.abs()));
    let enough = |runs: &usize| can_detect(*runs, *runs, family, options.confidence);
    Ok(Comparison {
        confidence: options.confidence,
        exact,
        before: before_set,
        after: after_set,
        total,
        rows,
        runs_needed: (2..).find(enough).expect("the smallest p falls to zero"),
    })
}

fn totals(runs: &[Run]) -> Vec<f64> {
    runs.iter().map(|run| run.total).collect()
}

fn steady(runs: &[Run], warmup: Option<usize>) -> Result<(Set, &[Run]), NoRuns> {
    let warmup = warmup.unwrap_or_else(|| find_warmup(&totals(runs)));
    let rest = runs.get(warmup..).filter(|rest| !rest.is_empty());
    let rest = rest.ok_or(NoRuns { runs: runs.len(), warmup })?;
    let trust = rest.iter().map(|run| run.trust.clone()).collect();
    Ok((Set { runs: rest.len(), warmup, trust }, rest))
}

/// The longest start, of at most half the runs, in which no run could have come from the rest.
fn find_warmup(totals: &[f64]) -> usize {
    const CONFIDENCE: f64 = 0.999;
    const FEWEST_LEFT: usize = 3;
    /// Runs that repeat almost exactly make any deviation improbable, but not important.
    const LEAST_DEVIATION: f64 = 0.01;
    let stands_apart = |start: &usize| {
        let (start, rest) = totals.split_at(*start);
        let Estimate { value: mean, interval } = statistics::prediction(rest, CONFIDENCE);
        let reach = interval.map_or(f64::INFINITY, |[_, high]| high - mean);
        start.iter().all(|total| (total - mean).abs() > reach.max(LEAST_DEVIATION * mean))
    };
    let longest = (totals.len() / 2).min(totals.len().saturating_sub(FEWEST_LEFT));
    (1..=longest).rev().find(stands_apart).unwrap_or(0)
}

struct Samples {
    name: String,
    before: Vec<f64>,
    after: Vec<f64>,
}

impl Samples {
    /// A row that never varies cannot be a false finding, so it needs no correcting for.
    fn varies(&self) -> bool {
        self.before.iter().chain(&self.after).any(|value| *value != self.before[0])
    }
}

/// Small rows are chosen without regard to which set a run is in, so the tests stay valid.
fn samples(before: &[Run], after: &[Run], min_share: f64) -> Vec<Samples> {
    let mut sums: BTreeMap<&str, f64> = BTreeMap::new();
    for (name, value) in before.iter().chain(after).flat_map(|run| &run.rows) {
        *sums.entry(name).or_default() += value;
    }
    let least = min_share * sums.values().sum::<f64>();
    let (large, small): (Vec<&str>, Vec<&str>) =
        sums.keys().partition(|name| sums[**name] >= least);
    let sample = |name: String, members: &[&str]| {
        let value = |run: &Run| {
            members
                .iter()
                .filter_map(|name| run.rows.get(*name))
                .fold(0.0, |sum, value| sum + value)
        };
        let values = |runs: &[Run]| runs.iter().map(value).collect();
        Samples { name, before: values(before), after: values(after) }
    };
    let mut samples: Vec<_> = large.iter().map(|name| sample((*name).into(), &[name])).collect();
    match small[..] {
        [] => {}
        [name] => samples.push(sample(name.into(), &small)),
        _ => samples.push(sample(format!("[{} smaller rows]", small.len()), &small)),
    }
    samples
}

fn can_detect(before: usize, after: usize, family: usize, confidence: f64) -> bool {
    statistics::smallest_p(before, after) * family.max(1) as f64 <= 1.0 - confidence
}

fn judge(samples: Vec<Samples>, confidence: f64, is_exact: bool) -> Vec<Row> {
    let tests: Vec<_> =
        samples.iter().map(|row| statistics::rank_test(&row.before, &row.after)).collect();
    let varying = samples.iter().zip(&tests).filter(|(row, _)| row.varies());
    let family: Vec<f64> = varying.map(|(_, test)| test.p).collect();
    let mut corrected = statistics::holm(&family).into_iter();
    let rows = samples.into_iter().zip(tests).map(|(row, test)| {
        let p_corrected = row.varies().then(|| corrected.next()).flatten().unwrap_or(1.0);
        let Samples { name, before, after } = row;
        let difference = statistics::difference(&before, &after, confidence);
        let verdict = if is_exact {
            match difference.value.partial_cmp(&0.0) {
                Some(Ordering::Greater) => Verdict::More,
                Some(Ordering::Less) => Verdict::Less,
                _ => Verdict::NoDetectableDifference,
            }
        } else if p_corrected <= 1.0 - confidence {
            let pairs = (before.len() * after.len()) as f64;
            if test.u > pairs / 2.0 { Verdict::More } else { Verdict::Less }
        } else if can_detect(before.len(), after.len(), family.len(), confidence) {
            Verdict::NoDetectableDifference
        } else {
            Verdict::TooFewRuns
        };
        Row {
            name,
            before: statistics::mean(&before, confidence),
            after: statistics::mean(&after, confidence),
            difference,
            p: test.p,
            p_corrected,
            verdict,
            values_before: before,
            values_after: after,
        }
    });
    rows.collect()
}
