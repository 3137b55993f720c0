//! The tables that every analysis has: its counts by process, by the chosen key and by object.

use std::cmp::Reverse;

use hmtt_annotate::{Group, Key};

use crate::pass::{Labels, Process, Row, Run};
use crate::tally::{Counts, Merge, slot};
use crate::{Cell, Extent, Findings, UnsureShare};

/// `N` counters for each row.
pub(crate) struct ByRow<const N: usize>(Vec<Counts<N>>);

impl<const N: usize> Default for ByRow<N> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<const N: usize> ByRow<N> {
    #[inline(always)]
    pub fn of(&mut self, row: Row) -> &mut [u64; N] {
        &mut slot(&mut self.0, row.index()).0
    }

    #[inline(always)]
    pub fn add(&mut self, row: Row, counts: [u64; N]) {
        slot(&mut self.0, row.index()).merge(&Counts(counts));
    }

    pub fn get(&self, row: Row) -> [u64; N] {
        self.0.get(row.index()).map_or([0; N], |counts| counts.0)
    }

    /// The rows that have any count.
    pub fn iter(&self) -> impl Iterator<Item = (Row, [u64; N])> {
        let all = (0..).map(Row).zip(self.0.iter().map(|counts| counts.0));
        all.filter(|(_, counts)| *counts != [0; N])
    }
}

#[derive(Default)]
pub(crate) struct Breakdown<const N: usize> {
    pub rows: ByRow<N>,
    pub objects: ByRow<N>,
    pub processes: Vec<Counts<N>>,
}

/// How a breakdown's values are shown.
pub(crate) struct Layout<'a, T> {
    /// Those that follow the names, separated by spaces.
    pub columns: &'a str,
    pub cells: &'a dyn Fn(T) -> Vec<Cell>,
    /// The largest comes first.
    pub weight: &'a dyn Fn(T) -> u128,
    /// How many accesses, walks or the like were counted. A row without any is left out.
    pub amount: &'a dyn Fn(T) -> u64,
}

impl<const N: usize> Breakdown<N> {
    #[inline(always)]
    pub fn add(&mut self, labels: Labels, counts: [u64; N]) {
        self.rows.add(labels.row, counts);
        if let Some(object) = labels.object {
            self.objects.add(object, counts);
        }
        slot(&mut self.processes, labels.process.index()).merge(&Counts(counts));
    }

    /// Adds 1 to one counter.
    #[inline(always)]
    pub fn count(&mut self, labels: Labels, counter: usize) {
        self.rows.of(labels.row)[counter] += 1;
        if let Some(object) = labels.object {
            self.objects.of(object)[counter] += 1;
        }
        slot(&mut self.processes, labels.process.index()).0[counter] += 1;
    }

    /// Moves part of one counter, which `from` must have, to other rows.
    #[inline(always)]
    pub fn transfer(&mut self, from: Labels, to: Labels, counter: usize, amount: u64) {
        for (labels, change) in [(to, amount), (from, amount.wrapping_neg())] {
            let apply =
                |counts: &mut [u64; N]| counts[counter] = counts[counter].wrapping_add(change);
            apply(self.rows.of(labels.row));
            labels.object.inspect(|&object| apply(self.objects.of(object)));
            apply(&mut slot(&mut self.processes, labels.process.index()).0);
        }
    }

    pub fn total(&self) -> [u64; N] {
        let mut total = Counts::default();
        self.processes.iter().for_each(|counts| total.merge(counts));
        total.0
    }

    pub fn by_key<'a>(&self, run: &'a Run) -> impl Iterator<Item = Grouped<'a, [u64; N]>> {
        self.rows.iter().map(move |(row, counts)| (run, run.group(row), counts))
    }

    pub fn by_object<'a>(&self, run: &'a Run) -> Vec<Grouped<'a, [u64; N]>> {
        if run.key() == Key::Object {
            return self.by_key(run).collect();
        }
        self.objects.iter().map(|(row, counts)| (run, run.object_group(row), counts)).collect()
    }

    pub fn report(&self, findings: &mut Findings, run: &Run, layout: &Layout<[u64; N]>) {
        let processes = (0..).map(Process).zip(self.processes.iter().map(|counts| counts.0));
        layout.report_processes(findings, run, processes);
        layout.report_rows(findings, run, self.by_key(run).collect());
        layout.report_objects(findings, run, self.by_object(run).into_iter().map(named));
    }
}

/// A row's value, with the run that can name it.
pub(crate) type Grouped<'a, T> = (&'a Run<'a>, Group, T);

impl<T: Copy> Layout<'_, T> {
    /// A table that starts with the columns `names`.
    pub fn rank(
        &self,
        findings: &mut Findings,
        heading: (&'static str, &str, Extent),
        names: &str,
        rows: impl IntoIterator<Item = (Vec<Cell>, T)>,
    ) {
        let mut rows: Vec<_> = rows.into_iter().filter(|row| (self.amount)(row.1) > 0).collect();
        rows.sort_by_cached_key(|row| Reverse((self.weight)(row.1)));
        let rows = rows.into_iter().map(|(name, value)| [name, (self.cells)(value)].concat());
        findings.table(heading, &format!("{names} {}", self.columns), rows);
    }

    pub fn report_processes(
        &self,
        findings: &mut Findings,
        run: &Run,
        rows: impl IntoIterator<Item = (Process, T)>,
    ) {
        let rows = rows.into_iter().map(|(process, value)| {
            let cgroup = process.id().and_then(|id| run.catalogue().last_cgroup(id));
            ([run.process_cells(process), vec![cgroup.into()]].concat(), value)
        });
        self.rank(findings, ("processes", "By process", Extent::Top), "process pid cgroup", rows);
        findings.leave_to_scripts("cgroup");
    }

    /// Adds the table `rows` if the grouping has it, and says how much of it is unsure.
    pub fn report_rows(&self, findings: &mut Findings, run: &Run, rows: Vec<Grouped<T>>) {
        let (key, amount) = (run.key(), |row: &Grouped<T>| (self.amount)(row.2));
        let part = rows.iter().filter(|row| row.1.is_unsure()).map(amount).sum();
        findings.unsure = Some(UnsureShare { key, part, whole: rows.iter().map(amount).sum() });
        if run.grouping.has_rows() {
            // People have the same in the table of processes.
            let extent = if key == Key::Process { Extent::Detail } else { Extent::Top };
            let heading = ("rows", &*format!("By {key}"), extent);
            self.rank(findings, heading, "name process pid", rows.into_iter().map(named));
        }
    }

    /// Adds the table `objects` if the grouping has it.
    pub fn report_objects(
        &self,
        findings: &mut Findings,
        run: &Run,
        rows: impl IntoIterator<Item = (Vec<Cell>, T)>,
    ) {
        if run.grouping.has_objects() {
            self.rank(findings, ("objects", "By object", Extent::Top), "object process pid", rows);
        }
    }
}

pub(crate) fn named<T>((run, group, value): Grouped<T>) -> (Vec<Cell>, T) {
    (run.group_cells(group), value)
}
