//! How many answers were right.

use std::collections::BTreeMap;

use hmtt_annotate::FrameUse;
use serde::{Serialize, Serializer};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Verdict {
    Right,
    /// With the truth among the candidates.
    Ambiguous,
    Wrong,
    Unknown,
}

#[derive(Default, Serialize)]
pub struct Counts {
    /// The sum of the next four.
    pub checked: u64,
    pub right: u64,
    pub ambiguous: u64,
    pub wrong: u64,
    pub unknown: u64,
    /// Those that the witness could not judge.
    pub unjudged: u64,
}

impl Counts {
    pub(crate) fn add(&mut self, verdict: Option<Verdict>) {
        self.checked += u64::from(verdict.is_some());
        *match verdict {
            Some(Verdict::Right) => &mut self.right,
            Some(Verdict::Ambiguous) => &mut self.ambiguous,
            Some(Verdict::Wrong) => &mut self.wrong,
            Some(Verdict::Unknown) => &mut self.unknown,
            None => &mut self.unjudged,
        } += 1;
    }
}

/// The hard cases apart, so that one large array cannot hide them.
#[derive(Default, Serialize)]
pub struct ByFrame {
    #[serde(flatten)]
    pub all: Counts,
    pub private: Counts,
    pub shared: Counts,
    pub reused: Counts,
}

impl ByFrame {
    pub(crate) fn add(&mut self, frame: FrameUse, verdict: Option<Verdict>) {
        self.all.add(verdict);
        match frame {
            FrameUse::Private | FrameUse::Unowned => self.private.add(verdict),
            FrameUse::Shared => self.shared.add(verdict),
            FrameUse::Reused => self.reused.add(verdict),
        }
    }
}

/// The owner and the address of every access.
#[derive(Default, Serialize)]
pub struct Owners {
    #[serde(flatten)]
    pub counts: Counts,
    pub reads: Counts,
    pub writes: Counts,
    /// Those that went to a process's memory, or were said to.
    pub reads_of_processes: Counts,
    pub reads_of_unshared_frames: Counts,
}

/// Over the reads that went to a heap object, or were said to.
#[derive(Default, Serialize)]
pub struct Objects {
    #[serde(flatten)]
    pub counts: Counts,
    pub filling_a_line: Counts,
}

/// What an access really was.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Traffic {
    Program,
    /// As when it clears a page for one, or copies into it.
    KernelForProcess,
    /// In its own memory.
    Kernel,
    PageWalk,
    Device,
    /// To its memory.
    Daemon,
    Unjudged,
}

/// What it was said to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Answer {
    ThatPage,
    OtherPage,
    Several,
    Kernel,
    Tracer,
    Unknown,
}

/// How often each kind of traffic got each kind of answer, in the order of the two enums.
#[derive(Default)]
pub struct Table(pub [[u64; Table::ANSWERS.len()]; Table::TRUTHS.len()]);

impl Table {
    pub const TRUTHS: [&str; 7] =
        ["program", "kernel_for_process", "kernel", "page_walk", "device", "daemon", "unjudged"];
    pub const ANSWERS: [&str; 6] =
        ["that_page", "other_page", "several", "kernel", "tracer", "unknown"];

    pub(crate) fn add(&mut self, truth: Traffic, answer: Answer) {
        self.0[truth as usize][answer as usize] += 1;
    }
}

impl Serialize for Table {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let rows = self.0.map(|row| BTreeMap::from_iter(Self::ANSWERS.into_iter().zip(row)));
        serializer.collect_map(Self::TRUTHS.into_iter().zip(rows))
    }
}

#[derive(Default, Serialize)]
pub struct Accuracy {
    /// These two are over programs' own accesses.
    #[serde(flatten)]
    pub reads: ByFrame,
    pub writes: ByFrame,
    /// Over the accesses that a device made, or that were said to be a device's.
    pub dma: Counts,
    /// Accesses past the end of a truth that is cut short.
    pub without_truth: u64,
    pub all: Owners,
    pub actors: Counts,
    /// Over the reads of CPUs.
    pub threads: Counts,
    pub objects: Objects,
    pub sites: Counts,
    /// Of the answers that `all` counts as ambiguous.
    pub mean_candidates: Option<f64>,
    pub table: Table,
}
