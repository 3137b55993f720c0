//! A timeline for Perfetto: first the events, then the curves of bandwidth. Perfetto sorts by time.

mod bandwidth;
mod schema;
mod slices;
mod timeline;
mod tracks;

use hmtt_annotate::{Needs, Trust};

use crate::error::{Error, Result};
use crate::job::{Job, Stream, trust_json};
use bandwidth::{Counter, Curves, Intervals};
use schema::TrackEvent;
use tracks::{Track, Tracks};

/// The threads hold their counts until all are done. With more intervals, one thread counts and
/// writes as it goes.
const MOST_HELD_INTERVALS: u64 = 1 << 20;

pub fn write(job: &Job, out: &mut Stream) -> Result<Trust> {
    let trace = job.trace;
    let pauses = trace.timing()?.paused;
    let intervals = &Intervals::new(trace, job.options.interval, &pauses);
    let in_parts = || trace.fold(Needs::default(), || Counter::new(intervals), Counter::add);
    let (tracks, counted) = rayon::join(
        || timeline::write(trace, Tracks::new(out, trace.catalogue())),
        || (intervals.count() <= MOST_HELD_INTERVALS).then(in_parts).transpose(),
    );
    let (mut tracks, mut curves) = (tracks?, Curves::default());
    let trust = if let Some((parts, trust)) = counted? {
        curves.add(parts.into_iter().flat_map(Counter::finish), &mut tracks)?;
        trust
    } else {
        let mut counter = Counter::new(intervals);
        let trust = trace.visit(Needs::default(), |batch| {
            counter.add(batch);
            Ok::<_, Error>(curves.add(counter.points.drain(..), &mut tracks)?)
        })?;
        curves.add(counter.finish(), &mut tracks)?;
        trust
    };
    curves.finish(&mut tracks)?;
    for pause in pauses {
        tracks.write(Track::Pauses, trace.nanos(pause.start), TrackEvent::begin("paused"))?;
        tracks.write(Track::Pauses, trace.nanos(pause.end), TrackEvent::end())?;
    }
    let figures = TrackEvent::instant("trust").text("figures", trust_json(&trust));
    tracks.write(Track::Trust, trace.nanos(trace.span().end), figures)?;
    Ok(trust)
}
