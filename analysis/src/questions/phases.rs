//! Splits a run where its bandwidth, its share of writes or the memory it uses changes.

use super::prelude::*;
use crate::tally::{Distinct, scramble};

const LEAST_WIDTH_NS: u64 = 1000;
const MOST_WINDOWS: usize = 512;
const ROWS_KEPT: usize = 64;
/// The busiest objects each get a dimension of their own, and so do classes of address.
const OBJECT_DIMENSIONS: usize = 24;
const ADDRESS_CLASSES: usize = 16;
/// Addresses in one 1 GiB block fall in one class.
const BLOCK_SHIFT: u32 = 30;
const TOP_ROWS: usize = 3;

#[derive(Clone, Debug, PartialEq)]
pub struct Options {
    /// Higher finds more and shorter phases.
    pub sensitivity: f64,
}

impl Default for Options {
    fn default() -> Self {
        Self { sensitivity: 1.0 }
    }
}

/// The accesses of the busiest rows, the largest first.
#[derive(Clone, Default)]
struct Busiest(Vec<(Row, u64)>);

impl Busiest {
    fn add(&mut self, counts: impl Iterator<Item = (Row, u64)>) {
        let mut sums: FxHashMap<Row, u64> = self.0.drain(..).collect();
        counts.for_each(|(row, count)| *sums.entry(row).or_default() += count);
        self.0.extend(sums);
        self.0.sort_unstable_by_key(|&(row, count)| (Reverse(count), row));
        self.0.truncate(ROWS_KEPT);
    }

    fn of(&self, row: Row) -> u64 {
        self.0.iter().find(|(own, _)| *own == row).map_or(0, |(_, count)| *count)
    }
}

/// The accesses of every row in the present window.
#[derive(Default)]
struct Present {
    counts: ByRow<1>,
    used: Vec<Row>,
}

impl Present {
    #[inline(always)]
    fn count(&mut self, row: Row) {
        let [count] = self.counts.of(row);
        *count += 1;
        if *count == 1 {
            self.used.push(row);
        }
    }

    fn drain(&mut self) -> impl Iterator<Item = (Row, u64)> {
        self.used.drain(..).map(|row| (row, std::mem::take(&mut self.counts.of(row)[0])))
    }
}

#[derive(Clone, Default)]
struct Window {
    /// Reads and writes.
    counts: Counts<2>,
    lines: Distinct,
    classes: Counts<ADDRESS_CLASSES>,
    rows: Busiest,
    /// These place the boundaries, so that every key gets the same phases.
    objects: Busiest,
}

impl Merge for Window {
    fn merge(&mut self, other: &Self) {
        self.counts.merge(&other.counts);
        self.lines.merge(&other.lines);
        self.classes.merge(&other.classes);
        self.rows.add(other.rows.0.iter().copied());
        self.objects.add(other.objects.0.iter().copied());
    }
}

impl Window {
    fn accesses(&self) -> u64 {
        self.counts.0.iter().sum()
    }

    fn sum(windows: &[Self]) -> Self {
        let mut sum = Self::default();
        windows.iter().for_each(|window| sum.merge(window));
        sum
    }
}

pub(crate) struct Phases {
    sensitivity: f64,
    counted: CountedTime,
    timeline: Timeline<Window>,
    breakdown: Breakdown<2>,
    rows: Present,
    objects: Present,
    /// A time in the present window.
    present: u64,
}

impl Options {
    pub(crate) fn start(&self, setting: &Setting) -> Result<Phases, Error> {
        let bounds = setting.counted.bounds();
        // The first window may begin before the bounds do.
        let width = bounds.end.saturating_sub(bounds.start).div_ceil(MOST_WINDOWS as u64 - 1);
        let mut timeline = Timeline::over(&bounds, width.max(LEAST_WIDTH_NS), MOST_WINDOWS);
        timeline.at(bounds.start);
        Ok(Phases {
            sensitivity: self.sensitivity,
            counted: setting.counted.clone(),
            timeline,
            breakdown: Breakdown::default(),
            rows: Present::default(),
            objects: Present::default(),
            present: bounds.start,
        })
    }
}

impl Analysis for Phases {
    const WANTS: Wants = Wants { earlier: false, pages: true, objects: true, ..Wants::MODEL };
    type Note = ();

    fn accesses(&mut self, accesses: Accesses) {
        for access in accesses.filter(|access| access.is_selected()) {
            let (time, labels) = (access.time(), access.labels());
            if !self.timeline.is_current(time) {
                self.close_window();
                self.present = time;
            }
            let (window, kind) = (self.timeline.at(time), usize::from(access.is_write()));
            let class = scramble(access.page().unwrap_or_default().0 >> BLOCK_SHIFT) as usize;
            window.lines.add(access.paddr().0);
            window.counts.0[kind] += 1;
            window.classes.0[class % ADDRESS_CLASSES] += 1;
            self.rows.count(labels.row);
            self.objects.count(labels.object.unwrap_or(labels.row));
            self.breakdown.count(labels, kind);
        }
    }

    fn finish(mut self, run: &Run) -> Result<Findings, Error> {
        self.close_window();
        run.require_accesses(self.breakdown.total().iter().sum())?;
        let (windows, found, key) = (&self.timeline.windows, self.find(), run.key());
        let mut findings = Findings::default();
        findings.figure("count", found.len() as u64);
        findings.figure("resolution_ns", Cell::nanos(self.timeline.width));
        findings.say(match found.len() {
            1 => "The run behaves alike throughout.".into(),
            count => format!("The run has {count} phases."),
        });
        let busiest = (1..).zip(&found).max_by_key(|(_, range)| {
            windows[(*range).clone()].iter().map(Window::accesses).sum::<u64>()
        });
        if let Some((number, range)) = busiest.filter(|_| found.len() > 1) {
            let (phase, times) = (Window::sum(&windows[range.clone()]), self.times(range.clone()));
            let top = phase.rows.0.first().map(|&(row, count)| {
                format!(
                    ", and {} of those go to {}",
                    Cell::share(count, phase.accesses()),
                    run.label(row)
                )
            });
            findings.say(format!(
                "Phase {number}, from {} to {}, has {} of the accesses{}.",
                Cell::nanos(times.start),
                Cell::nanos(times.end),
                Cell::share(phase.accesses(), self.breakdown.total().iter().sum()),
                top.unwrap_or_default()
            ));
        }
        let (mut phases, mut tops) = (Vec::new(), Vec::new());
        for (number, range) in (1..).map(Cell::id).zip(found) {
            let phase = Window::sum(&windows[range.clone()]);
            tops.extend(phase.rows.0.iter().take(TOP_ROWS).map(|&(row, count)| {
                row![number.clone(), run.label(row), count, Cell::share(count, phase.accesses())]
            }));
            let top = phase.rows.0.first().map(|&(row, _)| run.label(row));
            phases.push([row![number], self.cells(range, &phase, run), row![top]].concat());
        }
        let columns = "start_ns end_ns reads writes bandwidth_mb_per_s working_set";
        let heading = ("phases", "Phases", Extent::Whole);
        findings.table(heading, &format!("phase {columns} top_{key}"), phases);
        let heading = ("phase_objects", &*format!("Each phase by {key}"), Extent::Whole);
        findings.table(heading, &format!("phase {key} accesses share"), tops);
        let layout = Layout {
            columns: "reads writes",
            cells: &|[reads, writes]: [u64; 2]| row![reads, writes],
            weight: &|[reads, writes]| (reads + writes).into(),
            amount: &|[reads, writes]| reads + writes,
        };
        self.breakdown.report(&mut findings, run, &layout);
        let rows =
            windows.iter().enumerate().map(|(at, window)| self.cells(at..at + 1, window, run));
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
    #[cold]
    fn close_window(&mut self) {
        let window = self.timeline.at(self.present);
        window.rows.add(self.rows.drain());
        window.objects.add(self.objects.drain());
    }

    fn times(&self, windows: Range<usize>) -> Range<u64> {
        let bounds = self.counted.bounds();
        let start = self.timeline.start_of(windows.start).max(bounds.start);
        start..self.timeline.start_of(windows.end).min(bounds.end).max(start + 1)
    }

    fn cells(&self, windows: Range<usize>, sum: &Window, run: &Run) -> Vec<Cell> {
        let times = self.times(windows);
        let bandwidth =
            (sum.accesses() * LINE_SIZE) as f64 * 1e3 / self.counted.within(&times) as f64;
        let working_set = Cell::Bytes(sum.lines.estimate().min(sum.accesses()) * LINE_SIZE);
        let [reads, writes] = sum.counts.0;
        // Samples show where behaviour changes, but not how much memory moved.
        let (bandwidth, working_set) =
            (!run.trust.sampled).then_some((bandwidth, working_set)).unzip();
        row![
            Cell::nanos(times.start),
            Cell::nanos(times.end),
            reads,
            writes,
            bandwidth,
            working_set
        ]
    }

    /// The windows of each phase. Time that is not counted is no phase, and nor is the silence
    /// before the first access and after the last.
    fn find(&self) -> Vec<Range<usize>> {
        let windows = &self.timeline.windows;
        let is_busy = |window: &Window| window.accesses() > 0;
        let first = windows.iter().position(is_busy).unwrap_or(0);
        let last = windows.iter().rposition(is_busy).unwrap_or(0);
        let counted = |index: usize| self.counted.within(&self.times(index..index + 1));
        let is_used = |index: &usize| counted(*index) > 0 || is_busy(&windows[*index]);
        let mut lengths: Vec<u64> = (first..=last).filter(is_used).map(counted).collect();
        lengths.sort_unstable();
        // A sliver beside a pause is too short to judge, and goes with the phase before it.
        let usual = lengths[lengths.len() / 2];
        let kept = (first..=last).filter(is_used).filter(|&index| 2 * counted(index) >= usual);
        let kept: Vec<usize> = kept.collect();
        let filled =
            |&index: &usize| (&windows[index], counted(index).max(1) as f64 / usual.max(1) as f64);
        let whole = Window::sum(&windows[first..=last]);
        let mut points = features(&whole, &Vec::from_iter(kept.iter().map(filled)));
        // The run fills its first and last windows only in part.
        if let [head, second, .., last_but_one, tail] = &mut points[..] {
            head.clone_from(second);
            tail.clone_from(last_but_one);
        }
        let cuts = split(&points, self.sensitivity);
        let start = |cut| if cut == 0 { first } else { kept.get(cut).map_or(last + 1, |at| *at) };
        let phase = |cut: &[usize]| {
            let (from, until) = (start(cut[0]), start(cut[1]));
            from..(from..until).rfind(is_used).map_or(until, |index| index + 1)
        };
        cuts.windows(2).map(phase).collect()
    }
}

/// A point for each window, scaled so that twice the bandwidth, or half the accesses becoming
/// writes or going elsewhere, moves it by about a half. Each comes with its counted time, as
/// a share of the usual.
fn features(whole: &Window, windows: &[(&Window, f64)]) -> Vec<Vec<f64>> {
    // Shares of a nearly idle window are noise, and are shrunk towards zero.
    let idle = 8.0 + 0.05 * whole.accesses() as f64 / windows.len() as f64;
    let point = |&(window, filled): &(&Window, f64)| {
        let total = window.accesses() as f64 + idle * filled;
        let objects = whole.objects.0.iter().take(OBJECT_DIMENSIONS);
        let places = objects.map(|&(row, _)| window.objects.of(row)).chain(window.classes.0);
        let places = places.map(|count| 0.7 * count as f64 / total);
        places.chain([0.5 * (total / filled).log2(), window.counts.0[1] as f64 / total]).collect()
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
