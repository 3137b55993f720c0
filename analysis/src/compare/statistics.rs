//! Intervals and tests on two small samples.

use serde::Serialize;
use statrs::distribution::{ContinuousCDF, Normal, StudentsT};

/// Up to this many values in all, the rank test counts every way to split them.
const MOST_FOR_EXACT: usize = 50;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Estimate {
    pub value: f64,
    /// Lower and upper bound. One run gives none.
    pub interval: Option<[f64; 2]>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RankTest {
    /// Pairs in which the second sample's value is the larger; a tie is half a pair.
    pub u: f64,
    pub p: f64,
}

struct Moments {
    count: f64,
    mean: f64,
    variance: f64,
}

impl Moments {
    fn of(sample: &[f64]) -> Self {
        let count = sample.len() as f64;
        let mean = sample.iter().sum::<f64>() / count;
        let squares: f64 = sample.iter().map(|value| (value - mean).powi(2)).sum();
        Self { count, mean, variance: squares / (count - 1.0) }
    }

    fn variance_of_mean(&self) -> f64 {
        self.variance / self.count
    }
}

fn around(value: f64, variance: f64, freedom: f64, confidence: f64) -> Estimate {
    let half = if variance == 0.0 {
        Some(0.0)
    } else {
        let student = StudentsT::new(0.0, 1.0, freedom).ok().filter(|_| variance.is_finite());
        student.map(|student| student.inverse_cdf((1.0 + confidence) / 2.0) * variance.sqrt())
    };
    Estimate { value, interval: half.map(|half| [value - half, value + half]) }
}

/// Student's interval.
pub fn mean(sample: &[f64], confidence: f64) -> Estimate {
    let moments = Moments::of(sample);
    around(moments.mean, moments.variance_of_mean(), moments.count - 1.0, confidence)
}

/// Where one more value from the same source would fall.
pub fn prediction(sample: &[f64], confidence: f64) -> Estimate {
    let moments = Moments::of(sample);
    let variance = moments.variance + moments.variance_of_mean();
    around(moments.mean, variance, moments.count - 1.0, confidence)
}

/// The second mean less the first, with Welch's interval: the variances may differ.
pub fn difference(first: &[f64], second: &[f64], confidence: f64) -> Estimate {
    let (first, second) = (Moments::of(first), Moments::of(second));
    let variance = first.variance_of_mean() + second.variance_of_mean();
    let share = |of: &Moments| of.variance_of_mean().powi(2) / (of.count - 1.0);
    let freedom = variance.powi(2) / (share(&first) + share(&second));
    around(second.mean - first.mean, variance, freedom, confidence)
}

/// The two-sided test of Mann and Whitney. Exact for small samples, ties included.
pub fn rank_test(first: &[f64], second: &[f64]) -> RankTest {
    let ranks = doubled_ranks(&[first, second].concat());
    let observed: usize = ranks[first.len()..].iter().sum();
    let u = (observed - second.len() * (second.len() + 1)) as f64 / 2.0;
    let tail = if ranks.len() <= MOST_FOR_EXACT {
        exact_tail(&ranks, second.len(), observed)
    } else {
        normal_tail(&ranks, second.len(), observed)
    };
    RankTest { u, p: (2.0 * tail).min(1.0) }
}

/// Equal values share the mean of their ranks, which doubling keeps whole.
fn doubled_ranks(values: &[f64]) -> Vec<usize> {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    let rank = |value: &f64| {
        let below = sorted.partition_point(|other| other < value);
        below + 1 + sorted.partition_point(|other| other <= value)
    };
    values.iter().map(rank).collect()
}

fn exact_tail(ranks: &[usize], chosen: usize, observed: usize) -> f64 {
    let most = 2 * ranks.len() * chosen;
    // ways[k][s] is the number of ways to choose k of the ranks so far that add up to s.
    let mut ways = vec![vec![0.0; most + 1]; chosen + 1];
    ways[0][0] = 1.0;
    for &rank in ranks {
        for count in (1..=chosen).rev() {
            let (fewer, these) = ways.split_at_mut(count);
            for (sum, without) in these[0][rank..].iter_mut().zip(&fewer[count - 1]) {
                *sum += without;
            }
        }
    }
    let add = |ways: &[f64]| ways.iter().sum::<f64>();
    let sums = &ways[chosen];
    add(&sums[..=observed]).min(add(&sums[observed..])) / add(sums)
}

fn normal_tail(ranks: &[usize], chosen: usize, observed: usize) -> f64 {
    let ranks = Moments::of(&ranks.iter().map(|rank| *rank as f64 / 2.0).collect::<Vec<_>>());
    let chosen = chosen as f64;
    let variance = ranks.variance_of_mean() * chosen * (ranks.count - chosen);
    let continuity = 0.5;
    let distance = (observed as f64 / 2.0 - chosen * ranks.mean).abs() - continuity;
    if variance == 0.0 { 1.0 } else { Normal::standard().sf(distance / variance.sqrt()) }
}

/// What the rank test gives when every value of one sample lies above all of the other.
pub fn smallest_p(first: usize, second: usize) -> f64 {
    let chance: f64 = (1..=first).map(|index| index as f64 / (second + index) as f64).product();
    (2.0 * chance).min(1.0)
}

/// Holm's correction: the chance of even one false finding stays below the level tested at,
/// however the tests depend on each other.
pub fn holm(p: &[f64]) -> Vec<f64> {
    let mut order: Vec<usize> = (0..p.len()).collect();
    order.sort_by(|one, other| p[*one].total_cmp(&p[*other]));
    let mut corrected = vec![1.0; p.len()];
    let mut floor: f64 = 0.0;
    for (smaller, index) in order.into_iter().enumerate() {
        floor = floor.max(p[index] * (p.len() - smaller) as f64).min(1.0);
        corrected[index] = floor;
    }
    corrected
}
