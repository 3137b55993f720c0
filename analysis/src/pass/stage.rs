//! An analysis under way, in a form that lets several kinds share a pass.

use std::mem;
use std::sync::{Arc, Mutex};

use hmtt_annotate::Batch;

use super::analysis::{Analysis, Wants};
use super::columns::Columns;
use super::run::{Run, Setting};
use crate::{Error, Findings};

/// Feeds one model some columns, with its notes in their places.
pub(crate) type Job = Box<dyn FnOnce(&Columns) + Send>;

pub(crate) trait Stage {
    fn wants(&self) -> Wants;

    /// `position` is where the batch begins in the columns.
    fn look(&mut self, batch: &Batch, setting: &Setting, position: usize);

    /// For what it has looked at since the last one. Jobs must run in order.
    fn job(&mut self) -> Job;

    fn finish(self: Box<Self>, run: &Run) -> Result<Findings, Error>;
}

pub(crate) struct Running<A: Analysis> {
    analysis: Arc<Mutex<A>>,
    notes: Vec<A::Note>,
    /// For each note, how many accesses come before it.
    positions: Vec<usize>,
}

const NO_PANIC: &str = "a panic in a job ends the pass";

impl<A: Analysis> Running<A> {
    pub fn new(analysis: A) -> Self {
        Self { analysis: Arc::new(Mutex::new(analysis)), notes: Vec::new(), positions: Vec::new() }
    }

    pub fn into_analysis(self) -> A {
        let analysis = Arc::into_inner(self.analysis).expect("the pass has run every job");
        analysis.into_inner().expect(NO_PANIC)
    }
}

impl<A: Analysis> Stage for Running<A> {
    fn wants(&self) -> Wants {
        A::WANTS
    }

    fn look(&mut self, batch: &Batch, setting: &Setting, position: usize) {
        A::look(batch, setting, &mut self.notes);
        self.positions.resize(self.notes.len(), position);
    }

    fn job(&mut self) -> Job {
        let (notes, positions) = (mem::take(&mut self.notes), mem::take(&mut self.positions));
        let analysis = Arc::clone(&self.analysis);
        Box::new(move |columns| {
            let (mut analysis, mut done) = (analysis.lock().expect(NO_PANIC), 0);
            for (note, position) in notes.into_iter().zip(positions) {
                analysis.accesses(columns.accesses(done..position));
                analysis.note(note);
                done = position;
            }
            analysis.accesses(columns.accesses(done..columns.len()));
        })
    }

    fn finish(self: Box<Self>, run: &Run) -> Result<Findings, Error> {
        self.into_analysis().finish(run)
    }
}
