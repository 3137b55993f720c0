//! One pass over a trace, which hands each analysis compact accesses and the events between them.

mod burst;
mod events;
mod feed;
mod owners;
mod places;
mod run;

use hmtt_annotate::{self as annotate, Trace, Trust};

pub(crate) use self::burst::{Access, Burst, Bursts, Common, Touch};
pub(crate) use self::events::{EventFilter, Happening, has_event};
use self::feed::Piece;
use self::owners::Owners;
pub(crate) use self::owners::{Owner, Process};
pub(crate) use self::places::Places;
pub(crate) use self::run::{Run, span_of};
use crate::{Error, Findings, Question};

pub(crate) use annotate::Source as Origin;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Input {
    Accesses,
    Events,
    Both,
}

pub(crate) trait Analysis {
    fn input(&self) -> Input {
        Input::Both
    }

    /// Events from before the time range come first, unselected, so that state can be built up.
    fn event(&mut self, _: &Happening) {}

    fn bursts(&mut self, _: Bursts) {}

    fn finish(self: Box<Self>, run: &Run) -> Result<Findings, Error>;
}

/// Answers all the questions in one pass. One that the trace cannot answer does not stop the rest.
pub fn answer(
    trace: &Trace,
    questions: &[Question],
) -> Result<(Vec<Result<Findings, Error>>, Trust), Error> {
    let mut started: Vec<_> = questions.iter().map(|question| question.start(trace)).collect();
    let mut analyses: Vec<&mut dyn Analysis> = Vec::new();
    for analysis in started.iter_mut().flatten() {
        analyses.push(analysis.as_mut());
    }
    let run = pass(trace, &mut analyses)?;
    let answers = started.into_iter().map(|analysis| analysis?.finish(&run)).collect();
    Ok((answers, run.trust))
}

pub(crate) fn pass<'a>(
    trace: &'a Trace,
    analyses: &mut [&mut dyn Analysis],
) -> Result<Run<'a>, Error> {
    let wanted = |other| analyses.iter().any(|analysis| analysis.input() != other);
    let (accesses, events) = (wanted(Input::Events), wanted(Input::Accesses));
    let (mut run, mut filter) = (Run::new(trace), EventFilter::new(trace));
    let mut take = |run: &mut Run, piece: Piece| match piece {
        Piece::Bursts(bursts) => {
            analyses.iter_mut().for_each(|analysis| analysis.bursts(bursts.clone()));
        }
        Piece::Event(placed) => {
            let Some(happening) = filter.judge(placed) else { return };
            run.read_clock(&happening);
            analyses.iter_mut().for_each(|analysis| analysis.event(&happening));
        }
    };
    if events {
        for placed in trace.earlier_events() {
            take(&mut run, Piece::Event(&placed?));
        }
    }
    if accesses {
        (run.trust, run.owners) = feed::run(trace, events, |piece| take(&mut run, piece))?;
    } else if events {
        for placed in trace.events() {
            take(&mut run, Piece::Event(&placed?));
        }
    }
    Ok(run)
}
