//! The two tables that end every analysis: its counts by process and by object.

use std::cmp::Reverse;

use crate::stream::{Owner, Process, Run};
use crate::tally::{Merge, slot};
use crate::{Cell, Extent, Findings, Table};

/// `N` counters for each owner.
pub(crate) struct ByOwner<const N: usize>(Vec<Counts<N>>);

/// The same for each process too. After a `fork`, an object's users are not only its allocator.
#[derive(Default)]
pub(crate) struct Breakdown<const N: usize> {
    pub owners: ByOwner<N>,
    processes: Vec<Counts<N>>,
}

#[derive(Clone, Copy)]
pub(crate) struct Counts<const N: usize>(pub [u64; N]);

impl<const N: usize> Default for Counts<N> {
    fn default() -> Self {
        Self([0; N])
    }
}

impl<const N: usize> Merge for Counts<N> {
    fn merge(&mut self, other: &Self) {
        self.0.iter_mut().zip(other.0).for_each(|(own, other)| *own += other);
    }
}

impl<const N: usize> Default for ByOwner<N> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<const N: usize> ByOwner<N> {
    #[inline]
    pub fn of(&mut self, owner: Owner) -> &mut [u64; N] {
        &mut slot(&mut self.0, owner.index()).0
    }

    #[inline]
    pub fn add(&mut self, owner: Owner, counts: [u64; N]) {
        self.of(owner).iter_mut().zip(counts).for_each(|(sum, count)| *sum += count);
    }

    pub fn get(&self, owner: Owner) -> [u64; N] {
        self.0.get(owner.index()).map_or([0; N], |counts| counts.0)
    }

    /// The owners that have any count.
    pub fn iter(&self) -> impl Iterator<Item = (Owner, [u64; N])> {
        let all = (0..).map(Owner).zip(self.0.iter().map(|counts| counts.0));
        all.filter(|(_, counts)| *counts != [0; N])
    }
}

impl<const N: usize> Breakdown<N> {
    #[inline]
    pub fn add(&mut self, owner: Owner, process: Process, counts: [u64; N]) {
        self.owners.add(owner, counts);
        slot(&mut self.processes, process.index()).merge(&Counts(counts));
    }

    pub fn total(&self) -> [u64; N] {
        let mut total = Counts::default();
        self.processes.iter().for_each(|counts| total.merge(counts));
        total.0
    }

    /// Adds the tables `processes` and `objects`, with the largest `weight` first.
    pub fn report(
        &self,
        findings: &mut Findings,
        run: &Run,
        columns: &'static str,
        weight: impl Fn([u64; N]) -> u64,
        cells: impl Fn([u64; N]) -> Vec<Cell>,
    ) {
        let processes = (0..).map(Process).zip(&self.processes).filter(|(_, sum)| sum.0 != [0; N]);
        let processes = processes.map(|(process, sum)| (run.process_cells(process), sum.0));
        let objects = self.owners.iter().map(|(owner, counts)| (run.owner_cells(owner), counts));

        let mut add = |key, title, names: &'static str, mut rows: Vec<(Vec<Cell>, [u64; N])>| {
            rows.sort_by_key(|(_, counts)| Reverse(weight(*counts)));
            findings.tables.push(Table {
                key,
                title,
                columns: names.split_whitespace().chain(columns.split_whitespace()).collect(),
                rows: rows.into_iter().map(|(name, sum)| [name, cells(sum)].concat()).collect(),
                extent: Extent::Top,
            });
        };
        add("processes", "By process", "process pid", processes.collect());
        add("objects", "By object", "object process pid", objects.collect());
    }
}
