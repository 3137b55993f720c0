//! One pass over a trace, which hands each analysis compact accesses and the events between them.

mod events;
mod feed;
mod owners;
mod places;
mod run;

use hmtt_annotate::{self as annotate, ThreadId, Trace, Trust};
use hmtt_protocol::{Op, PhysAddr, VirtAddr};

pub(crate) use self::events::{EventFilter, Happening, has_event};
use self::feed::Piece;
use self::owners::Owners;
pub(crate) use self::owners::{Owner, Process};
pub(crate) use self::places::Places;
pub(crate) use self::run::{Run, span_of};
use crate::{Error, Findings, Question};

pub(crate) use annotate::Source as Origin;

/// Few enough accesses to stay in the processor's cache while each analysis goes over them.
const CHUNK: usize = 512;

/// The tracer's own accesses never become one of these.
#[derive(Clone, Copy)]
pub(crate) struct Access {
    /// Nanoseconds since the start of the trace.
    pub time: u64,
    pub paddr: PhysAddr,
    /// 0 if no process is known.
    pub vaddr: VirtAddr,
    pub owner: Owner,
    pub process: Process,
    pub thread: Option<ThreadId>,
    pub op: Op,
    pub origin: Origin,
    /// Whether it passes the filters. The others still change the state of the memory system.
    pub selected: bool,
}

impl Access {
    /// The address as whoever made the access saw it, as far as that is known.
    #[inline]
    pub fn address(&self) -> u64 {
        if self.vaddr.0 == 0 { self.paddr.0 } else { self.vaddr.0 }
    }
}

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

    fn accesses(&mut self, _: &[Access]) {}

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
        Piece::Accesses(all) => {
            for chunk in all.chunks(CHUNK) {
                analyses.iter_mut().for_each(|analysis| analysis.accesses(chunk));
            }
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
