//! Finds the steps in a curve of latency against size.

use serde::Serialize;

/// A level is flat to within this factor over at least `LEAST_POINTS` sizes.
const FLAT: f64 = 1.25;
const LEAST_POINTS: usize = 4;
/// A smaller rise, such as a TLB's within a cache level, begins no new level.
const LEAST_RISE: f64 = 1.9;
/// A level ends where this share of the loads miss it.
const MISSING: f64 = 0.3;

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Point {
    pub size: u64,
    pub ns: f64,
}

#[derive(Debug, PartialEq)]
pub struct Step {
    /// The largest size that still fits.
    pub size: u64,
    pub ns: f64,
    pub next_ns: f64,
}

/// The steps, and the latency after the last one.
pub fn find(curve: &[Point]) -> (Vec<Step>, f64) {
    // Noise only adds time, and more memory is never faster.
    let mut curve = curve.to_vec();
    for index in (1..curve.len()).rev() {
        curve[index - 1].ns = curve[index - 1].ns.min(curve[index].ns);
    }
    let levels = levels(&curve);
    let steps = levels.windows(2).filter_map(|pair| {
        let (ns, next_ns) = (pair[0], pair[1]);
        let last = curve.iter().rfind(|point| point.ns <= ns + MISSING * (next_ns - ns))?;
        Some(Step { size: last.size, ns, next_ns })
    });
    let end = curve.last().map_or(0.0, |point| point.ns);
    let beyond = levels.last().copied().filter(|level| end < LEAST_RISE * level);
    (steps.collect(), beyond.unwrap_or(end))
}

fn levels(curve: &[Point]) -> Vec<f64> {
    let mut levels: Vec<f64> = Vec::new();
    let mut rest = curve;
    while let Some(first) = rest.first() {
        let flat = rest.iter().take_while(|point| point.ns <= FLAT * first.ns).count();
        if flat < LEAST_POINTS {
            rest = &rest[1..];
            continue;
        }
        let middle = rest[flat / 2].ns;
        if levels.last().is_none_or(|last| middle >= LEAST_RISE * last) {
            levels.push(middle);
        }
        rest = &rest[flat..];
    }
    levels
}

#[cfg(test)]
mod tests {
    use super::*;

    fn machine(size: usize) -> f64 {
        match size >> 10 {
            ..=48 => 1.0,
            49..=256 => 3.5,
            // Past the first TLB.
            257..=1280 => 4.9,
            1281..=20480 => 20.0,
            _ => 90.0,
        }
    }

    fn sizes(curve: &[Point]) -> Vec<u64> {
        find(curve).0.iter().map(|step| step.size >> 10).collect()
    }

    #[test]
    fn each_cache_is_one_step_and_a_tlb_is_none() {
        let curve = crate::curve(4096, 256 << 20, machine);
        assert_eq!(sizes(&curve), [48, 1280, 20480]);
        assert_eq!(find(&curve).1, 90.0);
    }

    #[test]
    fn interruptions_make_no_steps() {
        let mut curve = crate::curve(4096, 256 << 20, machine);
        for index in [2, 3, 4, 5, 6, 20, 41, 42] {
            curve[index].ns *= 7.0;
        }
        assert_eq!(sizes(&curve), [48, 1280, 20480]);
    }

    #[test]
    fn a_flat_curve_has_no_steps() {
        assert_eq!(find(&crate::curve(4096, 1 << 20, |_| 2.0)), (vec![], 2.0));
    }
}
