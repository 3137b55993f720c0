//! Ships events to a receiver on another machine, each exactly once.
//!
//! Events wait in a spool until the receiver has answered for them. While the link is down the
//! spool overflows into a file of bounded size. Once that is full too, the sink blocks: the rings
//! before it then overflow, and they count their losses and recover from them.

mod courier;
mod error;
mod options;
mod shared;
mod spool;

use std::sync::{Arc, Condvar, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use hmtt_protocol::Nanos;
use hmtt_protocol::event::{Body, Event, EventSink, ProgramEvent, SinkError};

use courier::Courier;
pub use error::Error;
pub use options::{CardControl, Options};
use shared::{Shared, State, UNPOISONED};
use spool::{BATCH_BYTES, Batch, Spool};

pub struct Shipper {
    shared: Arc<Shared>,
    patience: Duration,
    card: Option<CardControl>,
}

impl Shipper {
    /// Returns once the receiver has accepted this run, and the card has been told to start.
    pub fn connect(options: Options) -> Result<Self, Error> {
        let spool = Spool::new(&options.spool_folder, options.spool_size)?;
        let state = State { spool, sent: 0, delivered: 0, ending: false, outcome: None };
        let shared = Arc::new(Shared { state: Mutex::new(state), changed: Condvar::new() });
        let (patience, card) = (options.patience, options.card.clone());
        let courier = Courier::connect(options, Arc::clone(&shared))?;
        thread::spawn(move || courier.run());
        Ok(Self { shared, patience, card })
    }

    /// Tries `step` after every change, for as long as the receiver keeps taking events.
    fn persist(&self, mut step: impl FnMut(&mut State) -> bool) -> Result<(), Error> {
        let mut state = self.shared.lock();
        let (mut delivered, mut since) = (state.delivered, Instant::now());
        loop {
            if let Some(Err(cause)) = state.outcome.clone() {
                return Err(match state.sent - state.delivered {
                    0 if state.ending => Error::Unconfirmed(cause),
                    count => Error::Undelivered { cause, count },
                });
            }
            if step(&mut state) {
                self.shared.changed.notify_all();
                return Ok(());
            }
            if state.delivered > delivered {
                (delivered, since) = (state.delivered, Instant::now());
            }
            match self.patience.checked_sub(since.elapsed()) {
                Some(left) => {
                    state = self.shared.changed.wait_timeout(state, left).expect(UNPOISONED).0;
                }
                None => state.outcome = Some(Err(Error::Silent(self.patience).into())),
            }
        }
    }
}

impl EventSink for Shipper {
    fn send(&mut self, events: &mut [Event]) -> Result<(), SinkError> {
        self.shared.lock().sent += events.len() as u64;
        let mut events = events.iter().peekable();
        while events.peek().is_some() {
            let mut batch = Batch::default();
            while let Some(event) = events.next_if(|_| batch.encoded.len() < BATCH_BYTES) {
                if let (Body::Program(ProgramEvent::Card(request)), Some(card)) =
                    (&event.body, &self.card)
                {
                    card(*request);
                }
                event.encode(Nanos(0), &mut batch.encoded)?;
                batch.count += 1;
            }
            self.persist(|state| state.spool.offer(&mut batch))?;
        }
        Ok(())
    }

    fn finish(&mut self) -> Result<(), SinkError> {
        self.shared.change(|state| state.ending = true);
        Ok(self.persist(|state| state.outcome.is_some())?)
    }
}

/// Ends the courier. Without `finish`, the receiver sees a daemon that died.
impl Drop for Shipper {
    fn drop(&mut self) {
        self.shared.change(|state| _ = state.outcome.get_or_insert(Ok(())));
    }
}
