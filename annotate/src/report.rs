//! Reads and writes by one key.

use std::cmp::Reverse;

use rayon::prelude::*;
use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::engine::{Run, Sink};
use crate::filter::Selector;
use crate::huge::{HugeVec, in_huge_pages, prefetch};
use crate::{
    Access, Candidate, Class, Error, Group, Key, Label, ObjectId, ProcessId, Trace, Trust,
};

/// Most objects of a long trace never reach the bus, so later ones get a row only if they do.
const MOST_NUMBERED: usize = 1 << 21;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Report {
    /// Largest first.
    pub rows: Vec<Row>,
    pub trust: Trust,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Row {
    #[serde(skip)]
    pub group: Group,
    pub name: String,
    pub pid: Option<u32>,
    pub reads: u64,
    pub writes: u64,
}

struct Tally<'a> {
    key: Key,
    selector: Option<&'a Selector>,
    /// Reads and writes.
    rows: FxHashMap<Group, [u64; 2]>,
    /// The rows of processes or of objects, by their number, which needs no hashing.
    numbered: HugeVec<[u64; 2]>,
    /// What is still to be added to them, once their lines have been fetched.
    due: Vec<(usize, [u32; 2])>,
    counts: Trust,
}

impl Tally<'_> {
    #[inline(always)]
    fn number(&self, verdict: &Access) -> Option<usize> {
        match self.key {
            _ if verdict.class != Class::Attributed || self.selector.is_some() => None,
            Key::Process => verdict.process.map(ProcessId::index),
            Key::Object => verdict.object.map(ObjectId::index),
            _ => None,
        }
    }

    fn add_due(&mut self) {
        for (number, [reads, writes]) in self.due.drain(..) {
            let row = &mut self.numbered[number];
            *row = [row[0] + u64::from(reads), row[1] + u64::from(writes)];
        }
    }

    fn into_rows(self) -> impl Iterator<Item = (Group, [u64; 2])> + use<> {
        let key = self.key;
        let group = move |number| match key {
            Key::Process => Group::Process(ProcessId::from_index(number)),
            _ => Group::Object(ObjectId::from_index(number)),
        };
        let used = self.numbered.into_iter().enumerate().filter(|(_, counts)| *counts != [0; 2]);
        used.map(move |(number, counts)| (group(number), counts)).chain(self.rows)
    }

    #[inline(always)]
    fn take_by_group(&mut self, run: Run, verdicts: &[Access; 2], candidates: &[Candidate]) {
        for (column, count) in [run.reads(), run.writes].into_iter().enumerate() {
            let mut verdict = verdicts[column];
            verdict.record.word = column as u64;
            if count > 0 && self.selector.is_none_or(|only| only.selects(&verdict, candidates)) {
                self.counts.count(verdict.class, count as u64);
                self.rows.entry(verdict.group(self.key)).or_default()[column] += count as u64;
            }
        }
    }
}

impl Sink for Tally<'_> {
    #[inline(always)]
    fn take(&mut self, run: Run, verdicts: &[Access; 2], candidates: &[Candidate]) {
        let number =
            self.number(&verdicts[0]).filter(|number| self.number(&verdicts[1]) == Some(*number));
        let Some(number) = number.filter(|number| *number < self.numbered.len()) else {
            return self.take_by_group(run, verdicts, candidates);
        };
        prefetch(&self.numbered[number]);
        self.due.push((number, [run.reads() as u32, run.writes as u32]));
        self.counts.count(Class::Attributed, run.records.len() as u64);
    }
}

impl Trace {
    pub fn report(&self, key: Key) -> Result<Report, Error> {
        let wants_objects = matches!(key, Key::Object | Key::Site);
        let numbered = match key {
            Key::Process => self.catalogue().processes().len(),
            Key::Object => self.catalogue().object_count() as usize,
            _ => 0,
        };
        let (parts, trust) = self.in_parts(wants_objects, |cycles| {
            let (selector, (rows, due, counts)) = (self.selector.as_ref(), Default::default());
            let numbered = in_huge_pages([0; 2], numbered.min(MOST_NUMBERED));
            let mut tally = Tally { key, selector, rows, numbered, due, counts };
            let lost_records = self.annotate(cycles, wants_objects, &mut tally, |tally, _| {
                tally.add_due();
                Ok::<_, Error>(())
            })?;
            let counts = Trust { lost_records, ..tally.counts.clone() };
            Ok((tally.into_rows(), counts))
        })?;
        let mut totals: Vec<(Group, [u64; 2])> = parts.into_iter().flatten().collect();
        totals.par_sort_by_key(|&(group, _)| group);
        totals.dedup_by(|(group, counts), (kept, total)| {
            if group == kept {
                *total = [total[0] + counts[0], total[1] + counts[1]];
            }
            group == kept
        });
        totals.par_sort_by_key(|&(_, [reads, writes])| Reverse(reads + writes));
        let rows = totals.into_par_iter().map(|(group, [reads, writes])| {
            let Label { name, pid } = self.catalogue().label(group);
            Row { group, name, pid, reads, writes }
        });
        Ok(Report { rows: rows.collect(), trust })
    }
}
