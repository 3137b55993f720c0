//! Merges the hooks' events with those of the sources, and hands them to the sink in time order.
//!
//! The sink has a thread of its own behind a short queue. When that is full the daemon waits, and
//! the hooks' ring overflows, which is counted. No event that has been made is ever dropped.

use std::sync::mpsc::{self, Receiver, SyncSender, TrySendError};
use std::thread::{self, JoinHandle};

use hmtt_protocol::Nanos;
use hmtt_protocol::event::{Body, Event, EventSink, KernelEvent, SinkError};

use crate::error::cannot;
use crate::merge::Batch;
use crate::{Error, Source};

/// So many events are delivered without waiting for the period to end. One record, such as the end
/// of a large process, can make millions.
const BATCH: usize = 1 << 13;
const QUEUED_BATCHES: usize = 32;
const SPARES: usize = 4;

pub struct Delivery {
    pub sources: Vec<Box<dyn Source>>,
    /// Events up to this time have gone to the sink.
    pub horizon: Nanos,
    pub delivered: u64,
    /// The queue has been full since this was last cleared.
    pub has_waited: bool,
    pending: Batch,
    /// How many pending events the last delivery held back.
    held: usize,
    queue: SyncSender<Batch>,
    /// Batches come back, so that the daemon does not fault in new memory for each.
    emptied: Receiver<Batch>,
    spares: Vec<Batch>,
    sender: JoinHandle<Result<(), SinkError>>,
}

impl Delivery {
    pub fn start(
        mut sink: Box<dyn EventSink>,
        sources: Vec<Box<dyn Source>>,
    ) -> Result<Self, Error> {
        let (queue, batches) = mpsc::sync_channel::<Batch>(QUEUED_BATCHES);
        let (returns, emptied) = mpsc::sync_channel(SPARES);
        let sender = thread::Builder::new().name("hmtt-sink".into()).spawn(move || {
            let mut gathered = Vec::new();
            // An empty batch ends the stream. Without one the daemon has failed, and the sink
            // stays unfinished.
            for mut batch in batches {
                if batch.events.is_empty() {
                    return sink.finish();
                }
                batch.send(&mut *sink, &mut gathered)?;
                let _ = returns.try_send(batch);
            }
            Ok(())
        });
        Ok(Self {
            sources,
            horizon: Nanos(0),
            delivered: 0,
            has_waited: false,
            pending: Batch::default(),
            held: 0,
            queue,
            emptied,
            spares: Vec::new(),
            sender: sender.map_err(cannot("start a thread"))?,
        })
    }

    /// Takes an event of the hooks, which come nearly in order.
    #[inline]
    pub fn push(&mut self, event: Event) {
        use KernelEvent::{Loss, ProcessEnd, ProcessStart, ThreadEnd};
        if let Body::Kernel(
            ProcessStart { .. } | ProcessEnd { .. } | ThreadEnd { .. } | Loss { .. },
        ) = event.body
        {
            self.sources.iter_mut().for_each(|source| source.observe(&event));
        }
        let time = event.time;
        self.pending.events.push(event);
        if self.pending.events.len() >= BATCH + 2 * self.held {
            self.deliver(time);
        }
    }

    /// Delivers what has happened up to `now`, or as far as every source is complete.
    pub fn deliver(&mut self, now: Nanos) {
        let now = now.max(self.horizon);
        let mut complete = now;
        for source in &mut self.sources {
            source.poll(now, &mut self.pending.events);
            complete = complete.min(source.complete_until(now));
        }
        self.send_until(complete);
    }

    fn send_until(&mut self, limit: Nanos) {
        self.pending.find_runs(self.horizon);
        self.horizon = self.horizon.max(limit);
        let due = self.pending.count_until(self.horizon);
        self.held = self.pending.events.len() - due;
        if due == 0 {
            return;
        }
        let mut rest = self.take_spare();
        self.pending.hold_back(self.horizon, &mut rest.events);
        let batch = std::mem::replace(&mut self.pending, rest);
        self.delivered += due as u64;
        // If the sink has failed, `has_failed` tells.
        if let Err(TrySendError::Full(batch)) = self.queue.try_send(batch) {
            self.has_waited = true;
            let _ = self.queue.send(batch);
        }
    }

    /// The one that was emptied last, as its memory may still be in the cache.
    fn take_spare(&mut self) -> Batch {
        self.spares.extend(self.emptied.try_iter());
        self.spares.drain(..self.spares.len().saturating_sub(SPARES));
        self.spares.pop().unwrap_or_default()
    }

    pub fn has_failed(&self) -> bool {
        self.sender.is_finished()
    }

    /// Delivers the rest, and returns how many events there were in all.
    pub fn finish(mut self, now: Nanos) -> Result<u64, Error> {
        for source in &mut self.sources {
            source.finish(now, &mut self.pending.events);
        }
        self.send_until(Nanos(u64::MAX));
        let _ = self.queue.send(Batch::default());
        self.sender.join().map_err(|_| Error::Stopped)?.map_err(Error::Sink)?;
        Ok(self.delivered)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::Sender;

    use hmtt_protocol::Mark;

    use super::*;

    struct Collector(Sender<Event>);

    impl EventSink for Collector {
        fn send(&mut self, events: &mut [Event]) -> Result<(), SinkError> {
            Ok(events.iter().try_for_each(|event| self.0.send(event.clone()))?)
        }

        fn finish(&mut self) -> Result<(), SinkError> {
            Ok(())
        }
    }

    #[test]
    fn each_event_arrives_once_by_time_and_then_as_it_came() {
        let (sender, arrived) = mpsc::channel();
        let mut delivery = Delivery::start(Box::new(Collector(sender)), Vec::new()).unwrap();
        let (mut random, mut expected) = (fastrand::Rng::with_seed(3), Vec::new());
        for round in 1..200 {
            let horizon = delivery.horizon.0;
            let mut times: Vec<u64> = Vec::new();
            for _ in 0..random.u32(..5) {
                // Some are late, and some must wait for a later round.
                let (start, width) = (100 * round + random.u64(..150), 1 << random.u32(..8));
                let (first, count) = (times.len(), random.usize(..3000) >> random.u32(..10));
                times.extend((0..count).map(|_| (start + random.u64(..width)).saturating_sub(120)));
                if random.u32(..4) > 0 {
                    times[first..].sort_unstable();
                }
            }
            for time in times {
                let body = Body::Kernel(KernelEvent::Notice { text: expected.len().to_string() });
                let mark = Some(Mark { stream: 0, sequence: expected.len() as u64 });
                let event = Event { time: Nanos(time), span: Nanos(0), pid: 1, tid: 1, mark, body };
                let mark = mark.filter(|_| time >= horizon);
                let (time, span) = (Nanos(time.max(horizon)), Nanos(horizon.saturating_sub(time)));
                expected.push(Event { time, span, mark, ..event.clone() });
                delivery.pending.events.push(event);
            }
            delivery.deliver(Nanos(100 * round));
        }
        assert_eq!(delivery.finish(Nanos(u64::MAX)).unwrap(), expected.len() as u64);
        expected.sort_by_key(|event| event.time);
        assert!(arrived.iter().eq(expected));
    }
}
