//! Counts traffic by process and by object.

use std::cmp::Reverse;

use hmtt_annotate::{Batch, Catalogue, Group, Key, ObjectId, Rows};
use rustc_hash::FxHashMap;

use crate::scope::Scope;
use crate::status::{Status, Traffic};

const TOP_ROWS: usize = 64;
/// From one interval to the next, only this many of the busiest rows are remembered.
const MOST_ROWS: usize = 1 << 16;

/// Reads, then writes.
#[derive(Clone, Copy, Default)]
struct Counts {
    recent: [u64; 2],
    all: [u64; 2],
}

impl Counts {
    fn add(&mut self, more: [u64; 2]) {
        for counts in [&mut self.recent, &mut self.all] {
            *counts = [counts[0] + more[0], counts[1] + more[1]];
        }
    }
}

pub(crate) struct Tally {
    /// The present interval's rows, and their counts.
    rows: Rows,
    counts: Vec<[u64; 2]>,
    objects: FxHashMap<Group, Counts>,
    processes: FxHashMap<Group, Counts>,
    total: Counts,
    /// For each access of a batch.
    numbers: Vec<u32>,
    counted: Vec<bool>,
}

impl Tally {
    pub fn new() -> Self {
        Self {
            rows: Rows::new(Key::Object),
            counts: Vec::new(),
            objects: FxHashMap::default(),
            processes: FxHashMap::default(),
            total: Counts::default(),
            numbers: Vec::new(),
            counted: Vec::new(),
        }
    }

    pub fn add(&mut self, batch: &Batch, scope: &Scope) {
        scope.select_traffic(batch, &mut self.counted);
        self.rows.number(batch, &mut self.numbers);
        self.counts.resize(self.rows.groups().len(), [0; 2]);
        for ((record, &row), &counted) in batch.records.iter().zip(&self.numbers).zip(&self.counted)
        {
            self.counts[row as usize][record.op() as usize] += u64::from(counted);
        }
    }

    /// Those that it may yet name.
    pub fn objects(&self) -> impl Iterator<Item = ObjectId> {
        let groups = self.rows.groups().iter().chain(self.objects.keys());
        groups.filter_map(|group| if let Group::Object(id) = group { Some(*id) } else { None })
    }

    /// Fills in the traffic of `status`, and starts a new interval.
    pub fn report(&mut self, status: &mut Status, catalogue: &Catalogue) {
        let rows = std::mem::replace(&mut self.rows, Rows::new(Key::Object));
        let rows = rows.groups().iter().zip(self.counts.drain(..));
        for (&group, counts) in rows.filter(|(_, counts)| *counts != [0; 2]) {
            let process = catalogue.group_process(group).map_or(group, Group::Process);
            self.objects.entry(group).or_default().add(counts);
            self.processes.entry(process).or_default().add(counts);
            self.total.add(counts);
        }
        status.total.recent = std::mem::take(&mut self.total.recent);
        status.total.all = self.total.all;
        status.processes = top(&mut self.processes, status.ended, catalogue);
        status.objects = top(&mut self.objects, status.ended, catalogue);
    }
}

/// Names the busiest rows, of the interval or `of_all` time. Ends the interval for all.
fn top(rows: &mut FxHashMap<Group, Counts>, of_all: bool, catalogue: &Catalogue) -> Vec<Traffic> {
    let sum = |[reads, writes]: [u64; 2]| Reverse(reads + writes);
    let rank = |(group, counts): &(Group, Counts)| {
        (sum(if of_all { [0; 2] } else { counts.recent }), sum(counts.all), *group)
    };
    let mut list: Vec<_> = rows.drain().collect();
    if list.len() > TOP_ROWS {
        list.select_nth_unstable_by_key(TOP_ROWS, rank);
    }
    let (shown, others) = {
        let count = list.len().min(TOP_ROWS);
        list.split_at_mut(count)
    };
    shown.sort_unstable_by_key(rank);
    let named = shown.iter().map(|&(group, Counts { recent, all })| {
        let label = catalogue.label(group);
        Traffic { name: label.name, pid: label.pid, recent, all }
    });
    let named = named.collect();
    if others.len() > MOST_ROWS {
        others.select_nth_unstable_by_key(MOST_ROWS, |(_, counts)| sum(counts.all));
    }
    let kept = list.into_iter().take(TOP_ROWS + MOST_ROWS);
    rows.extend(kept.map(|(group, counts)| (group, Counts { recent: [0; 2], ..counts })));
    named
}
