//! What every format is given.

use std::cell::RefCell;
use std::io::Write;
use std::time::Duration;

use hmtt_annotate::{Trace, Trust};
use hmtt_capture::classic::Layout;

use crate::column::Columns;

pub type Stream<'a> = dyn Write + Send + 'a;

#[derive(Clone, Default)]
pub struct Options {
    pub columns: Option<Columns>,
    /// The time over which one point of a bandwidth curve is averaged.
    pub interval: Option<Duration>,
    /// The simulator's clock period.
    pub tck_ns: Option<f64>,
    /// Of the classic files that are written.
    pub layout: Layout,
}

pub struct Job<'a> {
    pub trace: &'a Trace,
    pub options: &'a Options,
    /// Whether it goes to a terminal.
    pub is_shown: bool,
    advice: RefCell<Vec<String>>,
}

impl<'a> Job<'a> {
    pub fn new(trace: &'a Trace, options: &'a Options, is_shown: bool) -> Self {
        Self { trace, options, is_shown, advice: RefCell::default() }
    }

    pub fn advise(&self, text: String) {
        self.advice.borrow_mut().push(text);
    }

    pub fn into_advice(self) -> Vec<String> {
        self.advice.into_inner()
    }

    /// Those that were chosen, or the default.
    pub fn columns(&self) -> Columns {
        let columns = self.options.columns.clone().unwrap_or_default();
        for detail in columns.details().filter(|&detail| !self.trace.manifest().knows(detail)) {
            self.advise(format!("the capture has no {}, so that column is empty", detail.name()));
        }
        columns.within(self.trace)
    }
}

/// For the formats that have room for a note, so that the figures travel with the data.
pub fn trust_json(trust: &Trust) -> String {
    serde_json::to_string(trust).expect("the figures are plain numbers")
}
