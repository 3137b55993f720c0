//! The nodes and edges of the graph.

use hmtt_annotate::{Placed, ThreadId};

use crate::questions::prelude::*;

/// A thread, or a process where the thread is not known.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Party {
    pub process: Process,
    pub thread: Option<ThreadId>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Kind {
    Memory,
    Mapping,
    Futex,
}

/// Counts by sender, receiver and kind.
pub(super) type Edges = Ranking<(Party, Party, Kind)>;

/// A party, after the number of its capture.
pub(super) type End = (usize, Party);

/// A row of the graph.
pub(super) struct Edge {
    pub ends: [End; 2],
    pub kind: &'static str,
    pub channel: Option<String>,
    pub count: u64,
    pub bytes: Option<u64>,
    /// The mean, and how far the clocks may make it wrong.
    pub latency: Option<(f64, f64)>,
}

impl Party {
    pub fn of(placed: &Placed) -> Self {
        Self { process: Process::of(placed.process), thread: placed.thread }
    }

    /// A process may be any of its threads.
    #[inline]
    pub fn differs_from(self, other: Self) -> bool {
        self.process != other.process || self.thread.zip(other.thread).is_some_and(|(a, b)| a != b)
    }
}
