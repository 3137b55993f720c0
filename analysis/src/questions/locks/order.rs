//! Which locks were taken while which were held, and the cycles in that graph.

use std::collections::{BTreeMap, VecDeque};

use hmtt_annotate::SiteId;
use petgraph::algo::kosaraju_scc;
use petgraph::graphmap::DiGraphMap;
use rustc_hash::{FxHashMap, FxHashSet};

const MOST_EDGES: usize = 500_000;
const MOST_CYCLES: usize = 100;

/// One life of a lock: freeing its memory ends it, so that a new lock there starts afresh.
pub(super) type LockId = usize;

/// One acquisition.
#[derive(Clone, Copy)]
pub(super) struct Step {
    pub lock: LockId,
    pub site: Option<SiteId>,
    pub tid: u32,
    /// For reading, which shuts out no other reader.
    pub shared: bool,
}

pub(super) struct Edge {
    /// As first seen.
    pub held: Step,
    pub taken: Step,
    /// Of the selected acquisitions.
    pub count: u64,
    several_threads: bool,
    /// Whether either lock was ever had in a way that shuts out readers.
    held_exclusively: bool,
    taken_exclusively: bool,
    /// The other locks that were held, exclusively, every time.
    guards: Vec<LockId>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Risk {
    Deadlock,
    OneThread,
    Readers,
    Guarded(LockId),
}

#[derive(Default)]
pub(super) struct Order {
    pub edges: BTreeMap<(LockId, LockId), Edge>,
    /// Acquisitions whose edge there was no room for.
    pub dropped: u64,
}

impl Order {
    pub fn add(
        &mut self,
        held: impl Iterator<Item = Step> + Clone,
        taken: Step,
        is_selected: bool,
    ) {
        // Taking a recursive lock again cannot block.
        if held.clone().any(|step| step.lock == taken.lock) {
            return;
        }
        let guards = || held.clone().filter(|step| !step.shared).map(|step| step.lock);
        for step in held.clone() {
            let key = (step.lock, taken.lock);
            if self.edges.len() >= MOST_EDGES && !self.edges.contains_key(&key) {
                self.dropped += 1;
                continue;
            }
            let edge = self.edges.entry(key).or_insert_with(|| Edge {
                held: step,
                taken,
                count: 0,
                several_threads: false,
                held_exclusively: false,
                taken_exclusively: false,
                guards: guards().filter(|&lock| lock != step.lock).collect(),
            });
            edge.count += u64::from(is_selected);
            edge.several_threads |= edge.taken.tid != taken.tid;
            edge.held_exclusively |= !step.shared;
            edge.taken_exclusively |= !taken.shared;
            edge.guards.retain(|&guard| guards().any(|lock| lock == guard));
        }
    }

    /// Shortest cycles that together cover every selected edge on a cycle, the riskiest first; and
    /// whether there were more than are listed.
    pub fn cycles(&self) -> (Vec<(Risk, Vec<&Edge>)>, bool) {
        let graph: DiGraphMap<LockId, ()> = self.edges.keys().copied().collect();
        let mut component = FxHashMap::default();
        for (number, locks) in kosaraju_scc(&graph).into_iter().enumerate() {
            component.extend(locks.into_iter().map(|lock| (lock, number)));
        }
        let mut covered = FxHashSet::default();
        let (mut cycles, mut more) = (Vec::new(), false);
        for (&(from, to), _) in self.edges.iter().filter(|(_, edge)| edge.count > 0) {
            if component[&from] != component[&to] || covered.contains(&(from, to)) {
                continue;
            }
            if cycles.len() == MOST_CYCLES {
                more = true;
                break;
            }
            let locks = [vec![from], shortest_path(&graph, to, from)].concat();
            let keys = || locks.windows(2).map(|pair| (pair[0], pair[1]));
            covered.extend(keys());
            let edges: Vec<&Edge> = keys().map(|key| &self.edges[&key]).collect();
            cycles.push((risk(&edges), edges));
        }
        cycles.sort_by_key(|(risk, _)| *risk);
        (cycles, more)
    }
}

/// Both ends included. `goal` must be reachable.
fn shortest_path(graph: &DiGraphMap<LockId, ()>, start: LockId, goal: LockId) -> Vec<LockId> {
    let mut towards_goal = FxHashMap::from_iter([(goal, None)]);
    let mut queue = VecDeque::from([goal]);
    while let Some(lock) = queue.pop_front().filter(|_| !towards_goal.contains_key(&start)) {
        for before in graph.neighbors_directed(lock, petgraph::Incoming) {
            towards_goal.entry(before).or_insert_with(|| {
                queue.push_back(before);
                Some(lock)
            });
        }
    }
    std::iter::successors(Some(start), |lock| towards_goal[lock]).collect()
}

fn risk(cycle: &[&Edge]) -> Risk {
    let first = cycle[0];
    let everywhere = |guard: &&LockId| cycle.iter().all(|edge| edge.guards.contains(guard));
    let mut meetings = cycle.iter().zip(cycle.iter().cycle().skip(1));
    if let Some(&guard) = first.guards.iter().find(everywhere) {
        Risk::Guarded(guard)
    } else if meetings.any(|(waiter, holder)| !waiter.taken_exclusively && !holder.held_exclusively)
    {
        Risk::Readers
    } else if cycle.iter().all(|edge| !edge.several_threads && edge.taken.tid == first.taken.tid) {
        Risk::OneThread
    } else {
        Risk::Deadlock
    }
}
