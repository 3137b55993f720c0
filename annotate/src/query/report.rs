//! Reads and writes by one key.

use std::cmp::Reverse;

use rayon::prelude::*;
use serde::Serialize;

use super::plan::Plan;
use super::trace::Trace;
use crate::attribute::{Batch, Group, Key, Label, Needs, Rows};
use crate::error::Error;
use crate::trust::Trust;

/// A row with its reads and writes.
type Total = (Group, [u64; 2]);

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Report {
    /// Largest first.
    pub rows: Vec<Row>,
    /// How many accesses are in rows that stand for several answers, or for none.
    pub unsure: u64,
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
    /// Only by process: the cgroup that the row's process was in last, if that is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cgroup: Option<Option<String>>,
}

impl Trace {
    fn count_part(&self, plan: &Plan, key: Key) -> Result<(Vec<Total>, Trust), Error> {
        // The annotator counts by owner in any case, and that is all that these keys need.
        if matches!(key, Key::Process | Key::Mapping | Key::Source | Key::Cgroup) {
            let (annotator, _, trust) = self.run(plan, |_| Ok::<_, Error>(()))?;
            return Ok((annotator.counts_by(key).collect(), trust));
        }
        let (mut rows, mut numbers, mut counts) = (Rows::new(key), Vec::new(), Vec::new());
        let (.., trust) = self.run(plan, |batch: &Batch| {
            rows.number(batch, &mut numbers);
            counts.resize(rows.groups().len(), [0_u64; 2]);
            for ((&row, record), &selected) in numbers.iter().zip(batch.records).zip(batch.selected)
            {
                counts[row as usize][record.op() as usize] += u64::from(selected);
            }
            Ok::<_, Error>(())
        })?;
        let totals = rows.groups().iter().copied().zip(counts);
        Ok((totals.filter(|(_, counts)| *counts != [0; 2]).collect(), trust))
    }

    pub fn report(&self, key: Key) -> Result<Report, Error> {
        self.check_objects(key == Key::Object)?;
        let needs = Needs { objects: key.needs_objects(), ..Needs::default() };
        let (parts, trust) = self.in_parts(needs, |plan| self.count_part(plan, key))?;
        let mut totals = parts.concat();
        totals.par_sort_unstable_by_key(|&(group, _)| group);
        totals.dedup_by(|(group, counts), (kept, total)| {
            if group == kept {
                *total = [total[0] + counts[0], total[1] + counts[1]];
            }
            group == kept
        });
        totals.par_sort_by_key(|&(_, [reads, writes])| Reverse(reads + writes));
        let unsure = totals.iter().filter(|(group, _)| group.is_unsure());
        let unsure = unsure.map(|(_, [reads, writes])| reads + writes).sum();
        let rows = totals.into_par_iter().map(|(group, [reads, writes])| {
            let Label { name, pid } = self.catalogue().label(group);
            let cgroup = (key == Key::Process).then(|| {
                let process = self.catalogue().group_process(group)?;
                self.catalogue().last_cgroup(process).map(String::from)
            });
            Row { group, name, pid, reads, writes, cgroup }
        });
        Ok(Report { rows: rows.collect(), unsure, trust })
    }
}
