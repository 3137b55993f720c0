//! Splits a run where its bandwidth, its share of writes or the memory it uses changes.

use super::prelude::*;
use crate::tally::{Distinct, scramble};

const LEAST_WIDTH_NS: u64 = 1000;
const MOST_WINDOWS: usize = 512;
const OWNERS_KEPT: usize = 64;
/// The busiest owners each get a dimension of their own, and so do classes of address.
const OWNER_DIMENSIONS: usize = 24;
const ADDRESS_CLASSES: usize = 16;
/// Addresses in one 1 GiB block fall in one class.
const BLOCK_SHIFT: u32 = 30;
const TOP_OBJECTS: usize = 3;

/// Where a run's behaviour changes, with each phase's working set, bandwidth and top objects
#[derive(clap::Args)]
pub struct Options {
    /// Higher finds more and shorter phases
    #[arg(long, default_value_t = 1.0, value_parser = super::positive_number)]
    sensitivity: f64,
}

#[derive(Clone, Default)]
struct Window {
    /// Reads and writes.
    counts: Counts<2>,
    lines: Distinct,
    classes: Counts<ADDRESS_CLASSES>,
    /// Largest first.
    owners: Vec<(Owner, u64)>,
}

impl Merge for Window {
    fn merge(&mut self, other: &Self) {
        self.counts.merge(&other.counts);
        self.lines.merge(&other.lines);
        self.classes.merge(&other.classes);
        self.add_owners(other.owners.iter().copied());
    }
}

impl Window {
    fn accesses(&self) -> u64 {
        self.counts.0.iter().sum()
    }

    fn add_owners(&mut self, counts: impl Iterator<Item = (Owner, u64)>) {
        let mut sums: FxHashMap<Owner, u64> = self.owners.drain(..).collect();
        counts.for_each(|(owner, count)| *sums.entry(owner).or_default() += count);
        self.owners.extend(sums);
        self.owners.sort_unstable_by_key(|&(owner, count)| (Reverse(count), owner));
        self.owners.truncate(OWNERS_KEPT);
    }

    fn sum(windows: &[Self]) -> Self {
        let mut sum = Self::default();
        windows.iter().for_each(|window| sum.merge(window));
        sum
    }
}

struct Phases {
    sensitivity: f64,
    timeline: Timeline<Window>,
    breakdown: Breakdown<2>,
    /// `breakdown` when the current window began, and a time in that window.
    counted: ByOwner<1>,
    current: Option<u64>,
}

impl Options {
    pub(crate) fn start(&self, trace: &Trace) -> Result<Box<dyn Analysis>, Error> {
        let span = span_of(trace);
        // The first window may begin before the span does.
        let width = span.end.saturating_sub(span.start).div_ceil(MOST_WINDOWS as u64 - 1);
        Ok(Box::new(Phases {
            sensitivity: self.sensitivity,
            timeline: Timeline::over(&span, width.max(LEAST_WIDTH_NS), MOST_WINDOWS),
            breakdown: Breakdown::default(),
            counted: ByOwner::default(),
            current: None,
        }))
    }
}

impl Analysis for Phases {
    fn input(&self) -> Input {
        Input::Accesses
    }

    fn bursts(&mut self, bursts: Bursts) {
        for burst in bursts.filter(|burst| burst.common.selected) {
            let Common { page, owner, process, .. } = burst.common;
            let class = scramble(page.unwrap_or_default().0 >> BLOCK_SHIFT) as usize;
            let mut rest = burst.touches;
            while let Some(first) = rest.first() {
                if !self.timeline.is_current(first.time()) || self.current.is_none() {
                    self.close_window();
                    self.current = Some(first.time());
                }
                self.timeline.at(first.time());
                let is_current = |touch: &&Touch| self.timeline.is_current(touch.time());
                let count = match rest.last().filter(is_current) {
                    Some(_) => rest.len(),
                    None => 1 + rest[1..].iter().take_while(is_current).count(),
                };
                let (window, mut writes) = (self.timeline.at(first.time()), 0);
                for &touch in &rest[..count] {
                    window.lines.add(burst.paddr(touch).0);
                    writes += u64::from(touch.is_write());
                }
                let counts = [count as u64 - writes, writes];
                window.counts.merge(&Counts(counts));
                window.classes.0[class % ADDRESS_CLASSES] += count as u64;
                self.breakdown.add(owner, process, counts);
                rest = &rest[count..];
            }
        }
    }

    fn finish(mut self: Box<Self>, run: &Run) -> Result<Findings, Error> {
        self.close_window();
        run.require_accesses(self.breakdown.total().iter().sum())?;
        let windows = &self.timeline.windows;
        let cuts = cuts(windows, self.sensitivity);
        let mut findings = Findings::default();
        findings.figure("count", cuts.len() as u64 - 1);
        findings.figure("resolution_ns", Cell::nanos(self.timeline.width));
        findings.say(match cuts.len() - 1 {
            1 => "The run behaves alike throughout.".into(),
            count => format!("The run has {count} phases."),
        });
        let (mut phases, mut objects) = (Vec::new(), Vec::new());
        for (number, cut) in (1..).zip(cuts.windows(2)) {
            let phase = Window::sum(&windows[cut[0]..cut[1]]);
            let top = phase.owners.iter().take(TOP_OBJECTS).map(|&(owner, count)| {
                row![
                    Cell::id(number),
                    run.label(owner),
                    count,
                    Cell::share(count, phase.accesses())
                ]
            });
            objects.extend(top);
            let top = phase.owners.first().map(|&(owner, _)| run.label(owner));
            phases.push(
                [row![Cell::id(number)], self.cells(cut[0]..cut[1], &phase, run), row![top]]
                    .concat(),
            );
        }
        let columns =
            "phase start_ns end_ns reads writes bandwidth_mb_per_s working_set top_object";
        findings.table(("phases", "Phases", Extent::Whole), columns, phases);
        let heading = ("phase_objects", "Top objects of each phase", Extent::Whole);
        findings.table(heading, "phase object accesses share", objects);
        let cells = |[reads, writes]: [u64; 2]| row![reads, writes];
        self.breakdown.report(&mut findings, run, "reads writes", |[r, w]| r + w, cells);
        let rows =
            windows.iter().enumerate().map(|(at, window)| self.cells(at..at + 1, window, run));
        let columns = "start_ns end_ns reads writes bandwidth_mb_per_s working_set";
        findings.table(("timeline", "Over time", Extent::Detail), columns, rows);
        findings.note(format!(
            "Boundaries are within {}. A working set counts the lines that reached the bus, with \
             a standard error of 1.2%.",
            Cell::nanos(self.timeline.width)
        ));
        Ok(findings)
    }
}

impl Phases {
    fn close_window(&mut self) {
        let Some(time) = self.current else { return };
        let gains = self.breakdown.owners.iter().filter_map(|(owner, [reads, writes])| {
            let before = std::mem::replace(&mut self.counted.of(owner)[0], reads + writes);
            (reads + writes > before).then_some((owner, reads + writes - before))
        });
        self.timeline.at(time).add_owners(gains);
    }

    fn cells(&self, windows: Range<usize>, sum: &Window, run: &Run) -> Vec<Cell> {
        let start = self.timeline.start_of(windows.start).max(run.span.start);
        let end = self.timeline.start_of(windows.end).min(run.span.end).max(start + 1);
        let bandwidth = (sum.accesses() * LINE_SIZE) as f64 * 1e3 / (end - start) as f64;
        let working_set = Cell::Bytes(sum.lines.estimate().min(sum.accesses()) * LINE_SIZE);
        let [reads, writes] = sum.counts.0;
        // Samples show where behaviour changes, but not how much memory moved.
        let (bandwidth, working_set) =
            (!run.trust.sampled).then_some((bandwidth, working_set)).unzip();
        row![Cell::nanos(start), Cell::nanos(end), reads, writes, bandwidth, working_set]
    }
}

/// The silence before the first access and after the last is no phase.
fn cuts(windows: &[Window], sensitivity: f64) -> Vec<usize> {
    let is_busy = |window: &Window| window.accesses() > 0;
    let first = windows.iter().position(is_busy).unwrap_or(0);
    let last = windows.iter().rposition(is_busy).unwrap_or(0);
    let mut points = features(&windows[first..=last]);
    // Nor is a window that the run fills only in part.
    if let [head, second, .., last_but_one, tail] = &mut points[..] {
        head.clone_from(second);
        tail.clone_from(last_but_one);
    }
    split(&points, sensitivity).into_iter().map(|cut| first + cut).collect()
}

/// A point for each window, scaled so that twice the bandwidth, or half the accesses becoming
/// writes or going elsewhere, moves it by about a half.
fn features(windows: &[Window]) -> Vec<Vec<f64>> {
    let whole = Window::sum(windows);
    // Shares of a nearly idle window are noise, and are shrunk towards zero.
    let idle = 8.0 + 0.05 * whole.accesses() as f64 / windows.len() as f64;
    let point = |window: &Window| {
        let total = window.accesses() as f64 + idle;
        let of = |owner| window.owners.iter().find(|(own, _)| *own == owner).map_or(0, |o| o.1);
        let owners = whole.owners.iter().take(OWNER_DIMENSIONS).map(|&(owner, _)| of(owner));
        let places = owners.chain(window.classes.0).map(|count| 0.7 * count as f64 / total);
        places.chain([0.5 * total.log2(), window.counts.0[1] as f64 / total]).collect()
    };
    windows.iter().map(point).collect()
}

/// The boundaries, both ends included, that minimise the squared error plus a price for each
/// phase. The price rises with the noise between neighbours, so noise alone makes no phase.
fn split(points: &[Vec<f64>], sensitivity: f64) -> Vec<usize> {
    let distance =
        |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| (a - b).powi(2)).sum::<f64>();
    let mut steps: Vec<f64> = points.windows(2).map(|pair| distance(&pair[0], &pair[1])).collect();
    steps.sort_by(f64::total_cmp);
    let noise = steps.get(steps.len() * 3 / 4).copied().unwrap_or(0.0);
    let count = points.len() as f64;
    let price = (2.0 * noise * count.ln()).max(0.01 * count) / sensitivity;

    let mut sums = vec![vec![0.0; points[0].len()]];
    for point in points {
        sums.push(sums[sums.len() - 1].iter().zip(point).map(|(sum, x)| sum + x).collect());
    }
    // A phase's squared error is its points' squares, which every split has, less this gain.
    let gain = |start: usize, end: usize| distance(&sums[start], &sums[end]) / (end - start) as f64;
    let mut best: Vec<(f64, usize)> = vec![(0.0, 0)];
    for end in 1..=points.len() {
        let choices = (0..end).map(|start| (best[start].0 - gain(start, end) + price, start));
        best.push(choices.min_by(|a, b| a.0.total_cmp(&b.0)).unwrap_or_default());
    }
    let back = |&end: &usize| (end > 0).then(|| best[end].1);
    let mut cuts: Vec<usize> = std::iter::successors(Some(points.len()), back).collect();
    cuts.reverse();
    cuts
}
