//! The traffic so far, and in the latest interval.

use std::cmp::Reverse;

use hmtt_annotate::{Access, Catalogue, Group, Key, Trust};
use rustc_hash::FxHashMap;

const TOP_ROWS: usize = 64;
/// Beyond this many objects, the quieter half is forgotten.
const MOST_OBJECTS: usize = 1 << 16;

#[derive(Clone, Debug, Default)]
pub struct Status {
    /// From the start of the trace.
    pub time_ns: u64,
    /// The part of it that is in scope, and the part since the last status.
    pub watched_ns: u64,
    pub interval_ns: u64,
    pub total: Traffic,
    /// The busiest of the interval first; in the last status, the busiest of all.
    pub processes: Vec<Traffic>,
    pub objects: Vec<Traffic>,
    pub trust: Trust,
    pub alerts: u64,
    pub silenced: u64,
    /// Records that have been waiting in the capture, if the watcher is not keeping up.
    pub behind: Option<u64>,
    /// Rules whose memory has not appeared.
    pub idle_rules: Vec<String>,
    /// The filters that nothing has passed so far, each as its flag and value.
    pub idle_filters: Vec<String>,
    pub live: bool,
    pub ended: bool,
}

/// Reads, then writes.
#[derive(Clone, Debug, Default)]
pub struct Traffic {
    pub name: String,
    pub pid: Option<u32>,
    pub recent: [u64; 2],
    pub all: [u64; 2],
}

#[derive(Clone, Copy, Default)]
struct Counts {
    recent: [u64; 2],
    all: [u64; 2],
}

#[derive(Default)]
pub(crate) struct Tally {
    objects: FxHashMap<Group, Counts>,
    processes: FxHashMap<Group, Counts>,
}

impl Tally {
    /// Counts accesses that share their object, and so their process.
    pub fn add(&mut self, like: &Access, counts: [u64; 2]) {
        for (rows, key) in [(&mut self.objects, Key::Object), (&mut self.processes, Key::Process)] {
            let Counts { recent, all } = rows.entry(like.group(key)).or_default();
            *recent = [recent[0] + counts[0], recent[1] + counts[1]];
            *all = [all[0] + counts[0], all[1] + counts[1]];
        }
        if self.objects.len() > MOST_OBJECTS {
            let mut rows: Vec<_> = self.objects.drain().collect();
            rows.select_nth_unstable_by_key(MOST_OBJECTS / 2, |(_, row)| Reverse(sum(row.all)));
            self.objects.extend(rows.into_iter().take(MOST_OBJECTS / 2));
        }
    }

    /// Fills in the traffic of `status`, and starts a new interval.
    pub fn report(&mut self, status: &mut Status, catalogue: &Catalogue) {
        for Counts { recent, all } in self.processes.values() {
            for op in 0..2 {
                status.total.recent[op] += recent[op];
                status.total.all[op] += all[op];
            }
        }
        let top = |rows: &mut FxHashMap<Group, Counts>| {
            let mut top: Vec<_> = rows.iter().map(|(group, counts)| (*group, *counts)).collect();
            top.sort_unstable_by_key(|(group, Counts { recent, all })| {
                (Reverse(if status.ended { 0 } else { sum(*recent) }), Reverse(sum(*all)), *group)
            });
            rows.values_mut().for_each(|counts| counts.recent = [0; 2]);
            let named = top.into_iter().take(TOP_ROWS).map(|(group, Counts { recent, all })| {
                let label = catalogue.label(group);
                Traffic { name: label.name, pid: label.pid, recent, all }
            });
            named.collect()
        };
        (status.processes, status.objects) = (top(&mut self.processes), top(&mut self.objects));
    }
}

fn sum([reads, writes]: [u64; 2]) -> u64 {
    reads + writes
}
