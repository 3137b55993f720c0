//! Puts events in order without sorting them.
//!
//! Each ring gives its events in order, so a batch is a few sorted runs, end to end. Events are
//! large, and moving them costs more than all else: a long stretch of one run goes to the sink from
//! where it lies, and only short ones are gathered first. Of two events with the same time, the one
//! that came first stays first.

use std::cmp::Reverse;
use std::collections::binary_heap::{BinaryHeap, PeekMut};
use std::mem;
use std::ops::Range;

use hmtt_protocol::Nanos;
use hmtt_protocol::event::{Body, Event, EventSink, KernelEvent, ProgramEvent, SinkError};

/// The sink goes over its events several times, so it gets as many as stay in the cache.
const PART: usize = 1 << 11;
/// So many events are worth a call of the sink, which may write a block or a message for each call.
const LONG_STRETCH: usize = PART / 4;
/// Stands where a body has been taken or freed.
const NO_BODY: Body = Body::Kernel(KernelEvent::Clock);

#[derive(Default)]
pub struct Batch {
    pub events: Vec<Event>,
    runs: Vec<Range<usize>>,
}

impl Batch {
    /// An event that is older than `earliest` gets that time, and a span that reaches back. It loses
    /// its mark, which would tie the marker to the wrong time.
    pub fn find_runs(&mut self, earliest: Nanos) {
        self.runs.clear();
        let (mut start, mut previous) = (0, earliest);
        for (index, event) in self.events.iter_mut().enumerate() {
            if event.time < previous {
                event.span.0 += earliest.0.saturating_sub(event.time.0);
                event.mark.take_if(|_| event.time < earliest);
                event.time = event.time.max(earliest);
                if event.time < previous {
                    self.runs.push(mem::replace(&mut start, index)..index);
                }
            }
            previous = event.time;
        }
        self.runs.push(start..self.events.len());
    }

    pub fn count_until(&self, limit: Nanos) -> usize {
        self.runs.iter().map(|run| until(&self.events[run.clone()], limit)).sum()
    }

    /// Moves the events after `limit` out of the runs.
    pub fn hold_back(&mut self, limit: Nanos, later: &mut Vec<Event>) {
        for run in &mut self.runs {
            let end = run.start + until(&self.events[run.clone()], limit);
            later.extend(self.events[end..run.end].iter_mut().map(take));
            run.end = end;
        }
    }

    /// Sends the runs as one stream, and leaves the batch empty. `gathered` is room to work in.
    pub fn send(
        &mut self,
        sink: &mut dyn EventSink,
        gathered: &mut Vec<Event>,
    ) -> Result<(), SinkError> {
        let Self { events, runs } = self;
        runs.retain(|run| !run.is_empty());
        let starts = runs.iter().enumerate().map(|(number, run)| (events[run.start].time, number));
        let mut waiting: BinaryHeap<_> = starts.map(Reverse).collect();
        let mut next = waiting.pop().map(|Reverse((_, number))| number);
        while let Some(number) = next {
            let (run, rival) = (&mut runs[number], waiting.peek_mut());
            let end = rival.as_ref().map_or((Nanos(u64::MAX), usize::MAX), |rival| rival.0);
            let is_early = |event: &Event| (event.time, number) < end;
            let rest = &mut events[run.clone()];
            if rest.get(LONG_STRETCH).is_some_and(is_early) {
                send_gathered(sink, gathered)?;
                let count = rest.partition_point(is_early);
                rest[..count].chunks_mut(PART).try_for_each(|part| send_part(sink, part))?;
                run.start += count;
            } else {
                for event in rest.iter_mut().take_while(|event| is_early(event)) {
                    gathered.push(take(event));
                    run.start += 1;
                }
                if gathered.len() >= PART - LONG_STRETCH {
                    send_gathered(sink, gathered)?;
                }
            }
            next = rival.map(|mut rival| match events[run.clone()].first() {
                Some(event) => mem::replace(&mut *rival, Reverse((event.time, number))).0.1,
                None => PeekMut::pop(rival).0.1,
            });
        }
        forget_all(events);
        send_gathered(sink, gathered)
    }
}

fn until(run: &[Event], limit: Nanos) -> usize {
    run.partition_point(|event| event.time <= limit)
}

#[inline(always)]
fn take(event: &mut Event) -> Event {
    Event { body: mem::replace(&mut event.body, NO_BODY), ..*event }
}

fn send_gathered(sink: &mut dyn EventSink, gathered: &mut Vec<Event>) -> Result<(), SinkError> {
    if !gathered.is_empty() {
        send_part(sink, gathered)?;
        forget_all(gathered);
    }
    Ok(())
}

/// Then frees what the events own, while they are in the cache.
fn send_part(sink: &mut dyn EventSink, part: &mut [Event]) -> Result<(), SinkError> {
    use ProgramEvent::{Alloc, Free};
    sink.send(part)?;
    for event in part {
        if !matches!(event.body, Body::Program(Alloc { .. } | Free { .. })) {
            event.body = NO_BODY;
        }
    }
    Ok(())
}

/// For events that own nothing any more. Dropping them would still take a call for each.
fn forget_all(events: &mut Vec<Event>) {
    // SAFETY: an empty vector is valid.
    unsafe { events.set_len(0) };
}
