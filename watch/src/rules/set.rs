//! All the rules, and the detectors' limits.

use std::path::Path;
use std::time::Duration;

use super::rule::{Memory, Rule};

/// The contents of a rules file. The default is that of an empty one: the API's sensitive ranges
/// are their owners' alone, and every detector is on.
#[derive(Clone, Debug, PartialEq)]
pub struct Rules {
    pub(crate) rules: Vec<Rule>,
    /// For how long, in the trace's time, an alert silences its repeats.
    pub(crate) repeat_after: Duration,
    pub(crate) reload: Option<Limit>,
    /// Activations of a row in a refresh window.
    pub(crate) hammer: Option<u32>,
    /// For how long after its unmap a DMA buffer is watched.
    pub(crate) late_dma: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Limit {
    pub count: u32,
    pub window: Duration,
}

impl Rules {
    pub(super) const RELOAD: Limit = Limit { count: 1000, window: Duration::from_millis(10) };
    pub(super) const HAMMER: u32 = 20_000;
    pub(super) const LATE_DMA: Duration = Duration::from_millis(100);

    /// The executables and libraries that the rules name.
    pub fn files(&self) -> impl Iterator<Item = &Path> {
        self.rules.iter().filter_map(|rule| match &rule.memory {
            Memory::Symbol(symbol) => Some(symbol.path.as_path()),
            _ => None,
        })
    }

    /// One line for each rule and detector, saying how it was understood.
    pub fn describe(&self) -> Vec<String> {
        let detectors = [
            self.reload.map(|Limit { count, window }| {
                format!("reload: {count} reads of one line in {window:?}")
            }),
            self.hammer
                .map(|count| format!("hammer: {count} activations of one row in a refresh window")),
            self.late_dma.map(|window| {
                format!("late_dma: unexplained writes within {window:?} of a buffer's unmap")
            }),
            Some(format!("an alert is repeated after {:?}", self.repeat_after)),
        ];
        self.rules.iter().map(Rule::describe).chain(detectors.into_iter().flatten()).collect()
    }
}

impl Default for Rules {
    fn default() -> Self {
        Self {
            rules: Vec::new(),
            repeat_after: Duration::from_secs(1),
            reload: Some(Self::RELOAD),
            hammer: Some(Self::HAMMER),
            late_dma: Some(Self::LATE_DMA),
        }
    }
}
