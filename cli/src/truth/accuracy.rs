//! How many answers were right, as `hmtt info` shows it.

use std::io;

use hmtt_annotate::FrameUse;
use serde::Serialize;

use crate::terminal;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Right,
    /// With the truth among the candidates.
    Ambiguous,
    Wrong,
    Unknown,
}

#[derive(Default, Serialize)]
pub(super) struct Counts {
    checked: u64,
    right: u64,
    ambiguous: u64,
    wrong: u64,
    unknown: u64,
}

impl Counts {
    pub fn add(&mut self, verdict: Verdict) {
        self.checked += 1;
        *match verdict {
            Verdict::Right => &mut self.right,
            Verdict::Ambiguous => &mut self.ambiguous,
            Verdict::Wrong => &mut self.wrong,
            Verdict::Unknown => &mut self.unknown,
        } += 1;
    }

    fn row(&self, name: &str) -> Vec<String> {
        let share = |count| format!("{:.4}%", 100.0 * count as f64 / self.checked as f64);
        let shares = [self.right, self.ambiguous, self.wrong, self.unknown].map(share);
        [name.into(), terminal::count(self.checked)].into_iter().chain(shares).collect()
    }
}

/// The hard cases apart, so that one large array cannot hide them.
#[derive(Default, Serialize)]
pub(super) struct ByFrame {
    #[serde(flatten)]
    all: Counts,
    private: Counts,
    shared: Counts,
    reused: Counts,
}

impl ByFrame {
    pub fn add(&mut self, frame: FrameUse, verdict: Verdict) {
        self.all.add(verdict);
        match frame {
            FrameUse::Private | FrameUse::Unowned => self.private.add(verdict),
            FrameUse::Shared => self.shared.add(verdict),
            FrameUse::Reused => self.reused.add(verdict),
        }
    }

    fn parts<'a>(&'a self, name: &'a str) -> [(&'a str, &'a Counts); 4] {
        let Self { all, private, shared, reused } = self;
        [(name, all), ("  private", private), ("  shared", shared), ("  just reused", reused)]
    }
}

#[derive(Default, Serialize)]
pub struct Accuracy {
    #[serde(flatten)]
    pub(super) reads: ByFrame,
    pub(super) writes: ByFrame,
    /// Over the accesses that a device made, or that were said to be a device's.
    pub(super) dma: Counts,
    /// Accesses past the end of a truth that is cut short.
    pub(super) without_truth: u64,
}

impl Accuracy {
    pub fn print(&self) -> io::Result<()> {
        let parts = [self.reads.parts("reads"), self.writes.parts("writes")].concat();
        let parts = parts.into_iter().chain([("dma", &self.dma)]);
        let rows = parts.filter(|(_, counts)| counts.checked > 0).map(|(name, it)| it.row(name));
        let header = ["against the truth", "checked", "right", "ambiguous", "wrong", "unknown"];
        terminal::print_table(&header, &rows.collect::<Vec<_>>())?;
        if self.without_truth > 0 {
            let count = terminal::count(self.without_truth);
            terminal::print_line(&format!(
                "Not scored: the last {count} accesses, which have no truth"
            ))?;
        }
        Ok(())
    }
}
