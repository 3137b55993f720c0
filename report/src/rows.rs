//! Chooses the rows that the page tells apart, so that its size does not grow with the trace.

use std::cmp::Reverse;
use std::hash::Hash;

use hmtt_analysis::survey::Survey;
use hmtt_annotate::{Catalogue, Crossing, Crossings, Group, Label};
use hmtt_protocol::event::StackId;
use rustc_hash::FxHashMap;

/// Those of [`Crossings::KEYS`], then the stack and the field.
pub const COLUMNS: [&str; 8] =
    ["process", "mapping", "site", "object", "region", "line", "stack", "field"];
pub const STACK: usize = 6;
pub const FIELD: usize = 7;
const MOST_ROWS: usize = 400;

/// A lane's row in each of the [`COLUMNS`].
pub type Numbers = [u16; COLUMNS.len()];

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Row {
    Group(Group),
    /// By object: those of this site that have no row of their own.
    Pool(Group),
    Stack(StackId),
    /// A place among the survey's.
    Field(u32),
}

/// In each column, number 0 stands for all that is not listed, and the list counts from 1.
pub struct Rows {
    pub lists: [Vec<Row>; COLUMNS.len()],
    /// By the survey's lanes.
    pub numbers: Vec<Numbers>,
}

impl Row {
    pub fn label(self, survey: &Survey) -> Label {
        let catalogue: &Catalogue = survey.trace.catalogue();
        match self {
            Self::Group(group) => catalogue.label(group),
            Self::Pool(site) => {
                let Label { name, pid } = catalogue.label(site);
                Label { name: format!("[other objects from {name}]"), pid }
            }
            Self::Stack(stack) => Label { name: catalogue.stack_name(stack), pid: None },
            Self::Field(place) => {
                Label { name: survey.fields[place as usize].name.clone(), pid: None }
            }
        }
    }
}

impl Rows {
    /// Each step of `coarsening` halves their number.
    pub fn choose(survey: &Survey, coarsening: u32) -> Self {
        let mut numbers = vec![Numbers::default(); survey.lanes.len()];
        let lists = std::array::from_fn(|column| {
            let own = |lane: &Crossing| match column {
                STACK => lane.stack.map(Row::Stack),
                FIELD => lane.field.map(Row::Field),
                Crossings::OBJECT if lane.is_pooled => None,
                _ => Some(Row::Group(survey.group(lane, column))),
            };
            let mut list = busiest(survey, own, MOST_ROWS >> coarsening);
            let mut known = FxHashMap::from_iter(list.iter().copied().zip(1..));
            let pool = |lane: &Crossing, known: &FxHashMap<Row, u16>| {
                let is_object =
                    lane.is_pooled || matches!(own(lane), Some(Row::Group(Group::Object(_))));
                let is_listed = own(lane).is_some_and(|row| known.contains_key(&row));
                (is_object && !is_listed).then(|| Row::Pool(survey.group(lane, Crossings::SITE)))
            };
            if column == Crossings::OBJECT {
                list.extend(busiest(survey, |lane| pool(lane, &known), MOST_ROWS >> coarsening));
                known.extend(list.iter().copied().zip(1..));
            }
            for ((lane, _), numbers) in survey.lanes.iter().zip(&mut numbers) {
                let row = pool(lane, &known).or_else(|| own(lane));
                numbers[column] = row.and_then(|row| known.get(&row)).copied().unwrap_or(0);
            }
            list
        });
        Self { lists, numbers }
    }
}

/// Rows of one size go by name, so that the number of threads makes no difference.
fn busiest(survey: &Survey, row_of: impl Fn(&Crossing) -> Option<Row>, most: usize) -> Vec<Row> {
    let counts =
        survey.lanes.iter().filter_map(|(lane, sums)| Some((row_of(lane)?, sums.accesses())));
    let mut sums = added_up(counts);
    sums.retain(|(_, accesses)| *accesses > 0);
    sums.sort_unstable_by_key(|(_, accesses)| Reverse(*accesses));
    let least = sums.get(most).map_or(0, |(_, accesses)| *accesses);
    // Of the rows that tie for the last place, none is listed unless that leaves too few.
    let enough = sums.partition_point(|(_, accesses)| *accesses > least);
    sums.truncate(if enough >= most / 2 {
        enough
    } else {
        sums.partition_point(|(_, accesses)| *accesses >= least)
    });
    sums.sort_by_cached_key(|&(row, accesses)| {
        let Label { name, pid } = row.label(survey);
        (Reverse(accesses), name, pid)
    });
    sums.into_iter().take(most).map(|(row, _)| row).collect()
}

fn added_up<K: Eq + Hash>(counts: impl Iterator<Item = (K, u64)>) -> Vec<(K, u64)> {
    let mut sums = FxHashMap::<K, u64>::default();
    counts.for_each(|(key, count)| *sums.entry(key).or_default() += count);
    sums.into_iter().collect()
}
