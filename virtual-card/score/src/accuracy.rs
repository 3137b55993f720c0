//! How many answers were right.

use hmtt_annotate::FrameUse;
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Right,
    /// With the truth among the candidates.
    Ambiguous,
    Wrong,
    Unknown,
}

#[derive(Default, Serialize)]
pub struct Counts {
    pub checked: u64,
    pub right: u64,
    pub ambiguous: u64,
    pub wrong: u64,
    pub unknown: u64,
}

impl Counts {
    pub(crate) fn add(&mut self, verdict: Verdict) {
        self.checked += 1;
        *match verdict {
            Verdict::Right => &mut self.right,
            Verdict::Ambiguous => &mut self.ambiguous,
            Verdict::Wrong => &mut self.wrong,
            Verdict::Unknown => &mut self.unknown,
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
    pub(crate) fn add(&mut self, frame: FrameUse, verdict: Verdict) {
        self.all.add(verdict);
        match frame {
            FrameUse::Private | FrameUse::Unowned => self.private.add(verdict),
            FrameUse::Shared => self.shared.add(verdict),
            FrameUse::Reused => self.reused.add(verdict),
        }
    }
}

#[derive(Default, Serialize)]
pub struct Accuracy {
    #[serde(flatten)]
    pub reads: ByFrame,
    pub writes: ByFrame,
    /// Over the accesses that a device made, or that were said to be a device's.
    pub dma: Counts,
    /// Accesses past the end of a truth that is cut short.
    pub without_truth: u64,
}
