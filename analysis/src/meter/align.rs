//! Lays measured power over the model's windows.

use std::collections::BTreeMap;
use std::ops::Range;
use std::str::FromStr;

use hmtt_files::quantity;

use super::log::Log;
use crate::findings::row;
use crate::tally::{Counts, Timeline};
use crate::{Cell, CountedTime, Error, Extent, Findings};

const MOST_WINDOWS: usize = 1 << 17;
const MOST_DOMAINS: usize = 64;
const FIT_STEPS: i32 = 1000;

/// Where a meter's log lies on the trace's time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Alignment {
    /// The trace's time, in nanoseconds, at the log's first row.
    Offset(f64),
    Fit,
}

impl FromStr for Alignment {
    type Err = quantity::QuantityError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim();
        if text.eq_ignore_ascii_case("fit") {
            return Ok(Self::Fit);
        }
        let (sign, time) = text.strip_prefix('-').map_or((1.0, text), |time| (-1.0, time));
        Ok(Self::Offset(sign * quantity::duration(time)?.as_nanos() as f64))
    }
}

/// Energy used so far, in millijoules, at rising times in nanoseconds.
struct Curve(Vec<(f64, f64)>);

impl Curve {
    /// From milliwatts that each hold until the next time, the last until `end`.
    fn new(steps: impl Iterator<Item = (f64, f64)>, end: f64) -> Self {
        let mut points: Vec<(f64, f64)> = Vec::new();
        let mut power = 0.0;
        for (time, next_power) in steps.chain([(end, 0.0)]) {
            let energy = points.last().map_or(0.0, |last| last.1 + power * (time - last.0) / 1e9);
            points.push((time, energy));
            power = next_power;
        }
        Self(points)
    }

    fn bounds(&self) -> (f64, f64) {
        (self.0[0].0, self.0[self.0.len() - 1].0)
    }

    fn at(&self, time: f64) -> f64 {
        let after = self.0.partition_point(|point| point.0 <= time);
        match (self.0[after.saturating_sub(1)], self.0.get(after)) {
            (a, Some(b)) if b.0 > a.0 => a.1 + (b.1 - a.1) * (time - a.0) / (b.0 - a.0),
            (a, _) => a.1,
        }
    }

    /// Millijoules and nanoseconds in the counted part of the span, as far as the curve covers that
    /// once it is shifted by `offset`.
    fn counted(&self, span: Range<f64>, offset: f64, counted: &CountedTime) -> (f64, f64) {
        let start = span.start.max(self.bounds().0 + offset);
        let end = span.end.min(self.bounds().1 + offset);
        let ranges = counted.ranges_from(start as u64);
        let parts = ranges.map(|range| (start.max(range.start as f64), end.min(range.end as f64)));
        parts.take_while(|(from, to)| from < to).fold((0.0, 0.0), |(energy, time), (from, to)| {
            (energy + self.at(to - offset) - self.at(from - offset), time + to - from)
        })
    }

    /// Milliwatts over the same.
    fn mean(&self, span: Range<f64>, offset: f64, counted: &CountedTime) -> Option<f64> {
        let (energy, time) = self.counted(span, offset, counted);
        (time > 0.0).then(|| energy * 1e9 / time)
    }

    /// Pearson's correlation with `other` shifted by `offset`, where both have values, in steps
    /// no finer than either has.
    fn correlation(&self, other: &Self, offset: f64, counted: &CountedTime) -> Option<f64> {
        let step_of =
            |curve: &Self| (curve.bounds().1 - curve.bounds().0) / (curve.0.len() - 1) as f64;
        let start = self.bounds().0.max(other.bounds().0 + offset);
        let end = self.bounds().1.min(other.bounds().1 + offset);
        let step = step_of(self).max(step_of(other)).max((end - start) / f64::from(FIT_STEPS));
        let starts =
            (0..((end - start) / step) as u32).map(|index| start + f64::from(index) * step);
        let pair = |at: f64| {
            self.mean(at..at + step, 0.0, counted).zip(other.mean(at..at + step, offset, counted))
        };
        let pairs: Vec<(f64, f64)> = starts.filter_map(pair).collect();
        let mean = |of: &dyn Fn(&(f64, f64)) -> f64| {
            pairs.iter().map(of).sum::<f64>() / pairs.len() as f64
        };
        let (x, y) = (mean(&|pair| pair.0), mean(&|pair| pair.1));
        let spread =
            (mean(&|pair| (pair.0 - x).powi(2)).sqrt(), mean(&|pair| (pair.1 - y).powi(2)).sqrt());
        let varies = spread.0 > 1e-6 * x.abs() && spread.1 > 1e-6 * y.abs();
        (pairs.len() >= 4 && varies)
            .then(|| mean(&|p| (p.0 - x) * (p.1 - y)) / (spread.0 * spread.1))
    }

    /// The offset of `other` that correlates best, among those that overlap half the shorter.
    fn fit(&self, other: &Self, counted: &CountedTime) -> Option<f64> {
        let ((start, end), (other_start, other_end)) = (self.bounds(), other.bounds());
        let overlap = (end - start).min(other_end - other_start) / 2.0;
        let best = |low: f64, high: f64| {
            let offsets =
                (0..=FIT_STEPS).map(|i| low + (high - low) * f64::from(i) / f64::from(FIT_STEPS));
            let scored = offsets
                .filter_map(|offset| Some((self.correlation(other, offset, counted)?, offset)));
            scored.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, offset)| offset)
        };
        let (low, high) = (start + overlap - other_end, end - overlap - other_start);
        let (rough, step) = (best(low, high)?, (high - low) / f64::from(FIT_STEPS));
        best(rough - step, rough + step)
    }
}

/// Nanojoules, and the nanoseconds they were measured over, by domain and window.
pub(crate) struct Rapl {
    interval: u64,
    domains: BTreeMap<String, (Timeline<Counts<1>>, Range<u64>)>,
}

impl Rapl {
    pub fn new(interval: u64) -> Self {
        Self { interval, domains: BTreeMap::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.domains.is_empty()
    }

    /// Spreads a reading evenly over the `span` before `end`.
    pub fn add(&mut self, domain: &str, end: u64, span: u64, microjoules: u64) {
        let mut time = end.saturating_sub(span);
        if !self.domains.contains_key(domain) && self.domains.len() < MOST_DOMAINS {
            let timeline = Timeline::new(self.interval, MOST_WINDOWS);
            self.domains.insert(domain.into(), (timeline, time..end));
        }
        let Some((timeline, covered)) = self.domains.get_mut(domain) else { return };
        covered.end = covered.end.max(end);
        while time < end {
            timeline.at(time);
            let next = end
                .min(time + timeline.width - time.saturating_sub(timeline.start) % timeline.width);
            let share = (next - time) as f64 / span as f64;
            timeline.at(time).0[0] +=
                (microjoules.min(1 << 40) as f64 * 1e3 * share).round() as u64;
            time = next;
        }
    }

    fn curves(&self) -> impl Iterator<Item = (String, Curve)> {
        self.domains.iter().map(|(domain, (timeline, covered))| {
            let mut points = vec![(covered.start as f64, 0.0)];
            for (index, window) in timeline.windows.iter().enumerate() {
                let end = timeline.start_of(index + 1).min(covered.end);
                points.push((end as f64, points[index].1 + window.0[0] as f64 / 1e6));
            }
            (format!("RAPL {domain}"), Curve(points))
        })
    }

    pub fn report_alone(&self, findings: &mut Findings, counted: &CountedTime) {
        let rows = self.curves().map(|(name, curve)| {
            let (energy, _) = curve.counted(0.0..f64::MAX, 0.0, counted);
            row![name, energy, curve.mean(0.0..f64::MAX, 0.0, counted), Cell::None, Cell::None]
        });
        findings.table(HEADING, COLUMNS, rows);
    }
}

const HEADING: (&str, &str, Extent) = ("measured", "Measured", Extent::Whole);
const COLUMNS: &str = "source energy_mj mean_mw model_mw correlation";

/// Collects the table that sets each measurement beside the model.
pub(crate) struct Measured<'a> {
    windows: &'a [Range<u64>],
    counted: &'a CountedTime,
    model: Curve,
    rows: Vec<Vec<Cell>>,
}

impl<'a> Measured<'a> {
    pub fn new(
        windows: &'a [Range<u64>],
        milliwatts: &[Option<f64>],
        counted: &'a CountedTime,
    ) -> Self {
        let milliwatts = milliwatts.iter().map(|power| power.unwrap_or(0.0));
        let steps = windows.iter().map(|span| span.start as f64).zip(milliwatts);
        let model = Curve::new(steps, windows.last().map_or(0.0, |span| span.end as f64));
        Self { windows, counted, model, rows: Vec::new() }
    }

    /// Returns the meter's milliwatts in each window.
    pub fn add_meter(
        &mut self,
        findings: &mut Findings,
        log: &Log,
        alignment: Option<Alignment>,
        unix_start_ns: Option<i64>,
    ) -> Result<Vec<Option<f64>>, Error> {
        let last = log.samples.last().map_or(0.0, |sample| sample.0 * 1e9);
        let end = last + (last - log.samples[0].0 * 1e9) / (log.samples.len() - 1) as f64;
        let curve =
            Curve::new(log.samples.iter().map(|(time, watts)| (time * 1e9, watts * 1e3)), end);
        let (offset, how) = match (alignment, log.unix_start.zip(unix_start_ns)) {
            (Some(Alignment::Offset(offset)), _) => (offset, "as --meter-offset says"),
            (Some(Alignment::Fit), _) => {
                let flat =
                    "--meter-offset fit needs power that varies in both the trace and the log";
                (
                    self.model.fit(&curve, self.counted).ok_or(Error::Option(flat.into()))?,
                    "by the best correlation",
                )
            }
            (None, Some((log, trace))) => (log * 1e9 - trace as f64, "by the two clocks"),
            (None, None) => (0.0, "for want of a common clock (see --meter-offset)"),
        };
        let start = Cell::Nanos(offset.round() as i64);
        let power = self.add("meter".into(), &curve, offset);
        if power.iter().all(Option::is_none) {
            return Err(Error::Option(format!(
                "the meter's log starts at {start} of the trace, {how}, and the two do not \
                 overlap; set --meter-offset"
            )));
        }
        findings.note(format!("The meter's log starts at {start} of the trace, {how}."));
        findings.figure("meter_offset_ns", start);
        log.assumptions.iter().for_each(|sentence| findings.note(sentence.clone()));
        if log.gaps > 0 {
            let gaps = log.gaps;
            findings.note(format!(
                "{gaps} of the meter's rows lack a time or a reading; the one before holds."
            ));
        }
        Ok(power)
    }

    /// Returns the milliwatts in each window of the DRAM domains, or else of the packages.
    pub fn add_rapl(&mut self, rapl: &Rapl) -> Vec<Option<f64>> {
        let has = |name: &str, word| name.to_lowercase().contains(word);
        let word =
            if rapl.domains.keys().any(|name| has(name, "dram")) { "dram" } else { "package" };
        let mut sums: Vec<Option<f64>> = vec![None; self.windows.len()];
        for (name, curve) in rapl.curves() {
            // Parts of a package are named after it, and are in its figure already.
            let counts =
                name.to_lowercase().rsplit(['/', ':']).next().is_some_and(|own| has(own, word));
            for (sum, power) in sums.iter_mut().zip(self.add(name, &curve, 0.0)) {
                if let Some(power) = power.filter(|_| counts) {
                    *sum = Some(sum.unwrap_or(0.0) + power);
                }
            }
        }
        sums
    }

    fn add(&mut self, name: String, curve: &Curve, offset: f64) -> Vec<Option<f64>> {
        let start = self.model.bounds().0.max(curve.bounds().0 + offset);
        let end = self.model.bounds().1.min(curve.bounds().1 + offset);
        let mean = curve.mean(start..end, offset, self.counted);
        let energy = mean.map(|_| curve.counted(start..end, offset, self.counted).0);
        let model = self.model.mean(start..end, 0.0, self.counted);
        let correlation = self.model.correlation(curve, offset, self.counted);
        self.rows.push(row![name, energy, mean, model, correlation]);
        let power = |span: &Range<u64>| {
            curve.mean(span.start as f64..span.end as f64, offset, self.counted)
        };
        self.windows.iter().map(power).collect()
    }

    pub fn report(self, findings: &mut Findings) {
        findings.table(HEADING, COLUMNS, self.rows);
    }
}
