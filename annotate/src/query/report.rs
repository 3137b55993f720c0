//! Reads and writes by one key or several.

use std::cmp::Reverse;

use hmtt_capture::{CardKind, Detail};
use rayon::prelude::*;
use serde::{Serialize, Serializer};

use super::measures::{Measures, SampleFigures, Sums};
use super::plan::Plan;
use super::trace::Trace;
use crate::align::Alignment;
use crate::attribute::{Batch, Key, Keys, Needs, Rows};
use crate::error::Error;
use crate::names::{Group, Label};
use crate::trust::Trust;

/// A row with its reads and writes.
type Total = (Group, [u64; 2], Sums);

/// What one thread has counted.
#[derive(Default)]
struct Part {
    totals: Vec<Total>,
    /// Each with a page, and the lines of it that the row has read.
    lines: Vec<(Group, u64, u64)>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Report {
    /// Largest first.
    pub rows: Vec<Row>,
    /// How many accesses are in rows that stand for several answers, or for none.
    pub unsure: u64,
    pub trust: Trust,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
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
    /// Only by several keys.
    #[serde(skip_serializing_if = "Vec::is_empty", serialize_with = "as_map")]
    pub names: Vec<(Key, String)>,
    /// The share of the fetched bytes that were touched before their lines left the cache.
    pub used: Option<f64>,
    /// The reads, for each line that was read at all.
    pub fetches_per_line: Option<f64>,
    /// For how long modelled cores could issue nothing, as they waited for these accesses.
    pub stall_ns: Option<u64>,
    #[serde(flatten)]
    pub samples: Option<Box<SampleFigures>>,
}

fn as_map<S: Serializer>(names: &[(Key, String)], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(names.iter().map(|(key, name)| (key.name(), name)))
}

impl Trace {
    fn count_part(&self, plan: &Plan, keys: Keys) -> Result<(Part, Trust), Error> {
        // The annotator counts by owner in any case, and that is all that these keys need.
        if let [key @ (Key::Process | Key::Mapping | Key::Source | Key::Cgroup | Key::Program)] =
            *keys
            && !plan.needs.measures
        {
            let (annotator, _, trust) = self.run(plan, |_| Ok::<_, Error>(()))?;
            let totals =
                annotator.counts_by(key).map(|(group, counts)| (group, counts, Sums::default()));
            return Ok((Part { totals: totals.collect(), ..Part::default() }, trust));
        }
        let (mut rows, mut numbers, mut counts) = (Rows::new(keys), Vec::new(), Vec::new());
        let mut measures =
            plan.needs.measures.then(|| Measures::new(self.manifest().card == CardKind::Samples));
        let (.., trust) = self.run(plan, |batch: &Batch| {
            rows.number(batch, &mut numbers);
            counts.resize(rows.groups().len(), [0_u64; 2]);
            for ((&row, record), &selected) in numbers.iter().zip(batch.records).zip(batch.selected)
            {
                counts[row as usize][record.op() as usize] += u64::from(selected);
            }
            measures.iter_mut().for_each(|measures| measures.add(batch, &numbers, counts.len()));
            Ok::<_, Error>(())
        })?;
        let lines = measures.iter().flat_map(Measures::read_lines);
        let lines =
            lines.map(|(row, page, lines)| (rows.groups()[row as usize], page, lines)).collect();
        let mut sums = measures.into_iter().flat_map(|measures| measures.sums);
        let totals = rows
            .groups()
            .iter()
            .zip(counts)
            .map(|(&group, counts)| (group, counts, sums.next().unwrap_or_default()));
        Ok((
            Part { totals: totals.filter(|(_, counts, _)| *counts != [0; 2]).collect(), lines },
            trust,
        ))
    }

    /// Only the counts.
    pub fn report(&self, keys: impl Into<Keys>) -> Result<Report, Error> {
        self.make_report(keys.into(), false)
    }

    /// With all that the capture can tell of each row. A real card's trace is too long for counting
    /// lines unasked, so there that is done only for the keys of data.
    pub fn measured_report(&self, keys: Keys) -> Result<Report, Error> {
        let is_worth_it = match self.alignment {
            Alignment::ByMarkers => keys.needs().objects || self.manifest().knows(Detail::Byte),
            _ => self.manifest().card == CardKind::Samples,
        };
        self.make_report(keys, is_worth_it)
    }

    fn make_report(&self, keys: Keys, measures: bool) -> Result<Report, Error> {
        self.check_keys(keys)?;
        self.check_objects(keys.contains(&Key::Object) || keys.contains(&Key::Field))?;
        let needs = Needs { measures, ..keys.needs() };
        let (parts, trust) = self.in_parts(needs, |plan| self.count_part(plan, keys))?;
        let mut totals = add_up(parts);
        let catalogue = self.catalogue();
        // Rows of one size stay in the order of their groups, which for terms is that of chance.
        let tie = |group: Group, reads: u64| {
            matches!(group, Group::Term { .. }).then(|| {
                (catalogue.label(group).name, catalogue.group_process(group), Reverse(reads))
            })
        };
        totals.par_sort_by_cached_key(|&(group, [reads, writes], _)| {
            (Reverse(reads + writes), tie(group, reads).map(Box::new))
        });
        let unsure = totals.iter().filter(|(group, ..)| group.is_unsure());
        let unsure = unsure.map(|(_, [reads, writes], _)| reads + writes).sum();
        let has_stalls = measures && self.manifest().has_stalls();
        let rows = totals.into_par_iter().map(|(group, [reads, writes], sums)| {
            let Label { name, pid } = catalogue.label(group);
            let cgroup = (keys == Key::Process).then(|| {
                let process = catalogue.group_process(group)?;
                catalogue.last_cgroup(process).map(String::from)
            });
            let parts = if keys.len() > 1 { catalogue.parts(group) } else { Vec::new() };
            let names = keys
                .iter()
                .zip(parts)
                .map(|(&key, part)| (key, catalogue.label(part).name))
                .collect();
            let fetches_per_line =
                (sums.distinct_lines > 0).then(|| reads as f64 / sums.distinct_lines as f64);
            let (used, samples) = (sums.used(), sums.samples().map(Box::new));
            let stall_ns = has_stalls.then_some(sums.stall_ns);
            Row {
                group,
                name,
                pid,
                reads,
                writes,
                cgroup,
                names,
                used,
                fetches_per_line,
                stall_ns,
                samples,
            }
        });
        Ok(Report { rows: rows.collect(), unsure, trust })
    }
}

/// One for each group, in their order.
fn add_up(parts: Vec<Part>) -> Vec<Total> {
    let all = parts.into_iter().reduce(|mut all, part| {
        all.totals.extend(part.totals);
        all.lines.extend(part.lines);
        all
    });
    let Part { mut totals, mut lines } = all.unwrap_or_default();
    totals.par_sort_unstable_by_key(|&(group, ..)| group);
    totals.dedup_by(|(group, counts, sums), (kept, total, all_sums)| {
        if group == kept {
            *total = [total[0] + counts[0], total[1] + counts[1]];
            all_sums.add(sums);
        }
        group == kept
    });
    lines.par_sort_unstable();
    let mut pages = lines.chunk_by(|one, other| (one.0, one.1) == (other.0, other.1)).peekable();
    for (group, _, sums) in &mut totals {
        while let Some(page) = pages.next_if(|page| page[0].0 == *group) {
            sums.distinct_lines +=
                u64::from(page.iter().fold(0, |all, (.., lines)| all | lines).count_ones());
        }
    }
    totals
}
