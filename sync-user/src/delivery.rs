//! Merges the hooks' events with those of the sources, and hands them to the sink in time order.
//!
//! The sink has a thread of its own behind a short queue. When that is full the daemon waits, and
//! the hooks' ring overflows, which is counted. No event that has been made is ever dropped.

use std::sync::mpsc::{self, Receiver, SyncSender, TrySendError};
use std::thread::{self, JoinHandle};

use hmtt_protocol::Nanos;
use hmtt_protocol::event::{Body, Event, EventSink, KernelEvent, SinkError};

use crate::error::cannot;
use crate::{Error, Source};

/// So many events are delivered without waiting for the period to end. One record, such as the end
/// of a large process, can make millions.
const BATCH: usize = 1 << 13;
/// The sink goes over its events several times, so it gets as many as stay in the cache.
const PART: usize = 1 << 11;
const QUEUED_BATCHES: usize = 32;

pub struct Delivery {
    pub sources: Vec<Box<dyn Source>>,
    /// Events up to this time have gone to the sink.
    pub horizon: Nanos,
    pub delivered: u64,
    /// The queue has been full since this was last cleared.
    pub has_waited: bool,
    pending: Vec<Event>,
    /// How many pending events the last delivery held back.
    held: usize,
    queue: SyncSender<Vec<Event>>,
    /// Emptied batches, so that the daemon does not fault in new memory for each.
    spare: Receiver<Vec<Event>>,
    sender: JoinHandle<Result<(), SinkError>>,
}

impl Delivery {
    pub fn start(
        mut sink: Box<dyn EventSink>,
        sources: Vec<Box<dyn Source>>,
    ) -> Result<Self, Error> {
        let (queue, batches) = mpsc::sync_channel::<Vec<Event>>(QUEUED_BATCHES);
        let (emptied, spare) = mpsc::sync_channel(4);
        let sender = thread::Builder::new().name("hmtt-sink".into()).spawn(move || {
            // An empty batch ends the stream. Without one the daemon has failed, and the sink
            // stays unfinished.
            for mut batch in batches {
                if batch.is_empty() {
                    return sink.finish();
                }
                batch.chunks_mut(PART).try_for_each(|part| sink.send(part))?;
                batch.clear();
                let _ = emptied.try_send(batch);
            }
            Ok(())
        });
        Ok(Self {
            sources,
            horizon: Nanos(0),
            delivered: 0,
            has_waited: false,
            pending: Vec::new(),
            held: 0,
            queue,
            spare,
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
        self.pending.push(event);
        if self.pending.len() >= BATCH + 2 * self.held {
            self.deliver(time);
        }
    }

    /// Delivers what has happened up to `now`, or as far as every source is complete.
    pub fn deliver(&mut self, now: Nanos) {
        let now = now.max(self.horizon);
        let mut complete = now;
        for source in &mut self.sources {
            source.poll(now, &mut self.pending);
            complete = complete.min(source.complete_until(now));
        }
        self.send_until(complete);
    }

    fn send_until(&mut self, limit: Nanos) {
        for late in self.pending.iter_mut().filter(|event| event.time < self.horizon) {
            late.span.0 += self.horizon.0 - late.time.0;
            late.time = self.horizon;
        }
        if !self.pending.is_sorted_by_key(|event| event.time) {
            self.pending.sort_by_key(|event| event.time);
        }
        self.horizon = self.horizon.max(limit);
        let due = self.pending.partition_point(|event| event.time <= self.horizon);
        self.held = self.pending.len() - due;
        if due == 0 {
            return;
        }
        let mut rest = self.spare.try_recv().unwrap_or_default();
        rest.extend(self.pending.drain(due..));
        let batch = std::mem::replace(&mut self.pending, rest);
        self.delivered += due as u64;
        // If the sink has failed, `has_failed` tells.
        if let Err(TrySendError::Full(batch)) = self.queue.try_send(batch) {
            self.has_waited = true;
            let _ = self.queue.send(batch);
        }
    }

    pub fn has_failed(&self) -> bool {
        self.sender.is_finished()
    }

    /// Delivers the rest, and returns how many events there were in all.
    pub fn finish(mut self, now: Nanos) -> Result<u64, Error> {
        for source in &mut self.sources {
            source.finish(now, &mut self.pending);
        }
        self.send_until(Nanos(u64::MAX));
        let _ = self.queue.send(Vec::new());
        self.sender.join().map_err(|_| Error::Stopped)?.map_err(Error::Sink)?;
        Ok(self.delivered)
    }
}
