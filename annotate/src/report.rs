//! Reads and writes by one key.

use std::cmp::Reverse;

use rayon::prelude::*;
use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::engine::{Run, Sink};
use crate::filter::Selector;
use crate::{Access, Candidate, Error, Group, Key, Label, Trace, Trust};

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
    counts: Trust,
}

impl Sink for Tally<'_> {
    #[inline(always)]
    fn take(&mut self, run: Run, verdicts: &[Access; 2], candidates: &[Candidate]) {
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

impl Trace {
    pub fn report(&self, key: Key) -> Result<Report, Error> {
        let wants_objects = matches!(key, Key::Object | Key::Site);
        let (parts, trust) = self.in_parts(wants_objects, |cycles| {
            let (rows, counts) = Default::default();
            let mut tally = Tally { key, selector: self.selector.as_ref(), rows, counts };
            let lost_records =
                self.annotate(cycles, wants_objects, &mut tally, |_, _| Ok::<_, Error>(()))?;
            Ok((tally.rows, Trust { lost_records, ..tally.counts }))
        })?;
        let mut totals: Vec<(Group, [u64; 2])> = parts.into_iter().flatten().collect();
        totals.par_sort_unstable_by_key(|&(group, _)| group);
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
