//! Ships events to a receiver on another machine, each exactly once.
//!
//! Events wait in a spool until the receiver has answered for them. While the link is down the
//! spool overflows into a file of bounded size. Once that is full too, the sink blocks: the rings
//! before it then overflow, and they count their losses and recover from them.

mod courier;
mod spool;

use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread;
use std::time::{Duration, Instant};

use hmtt_protocol::Nanos;
use hmtt_protocol::event::{Body, CardRequest, Event, EventSink, ProgramEvent, SinkError};

use courier::Courier;
use spool::{BATCH_BYTES, Batch, Spool};

const UNPOISONED: &str = "neither side of the spool panics";

/// Passes a request on to the card's command window.
pub type CardControl = Arc<dyn Fn(CardRequest) + Send + Sync>;

pub struct Options {
    /// `HOST:PORT`, or a host alone for the default port.
    pub to: String,
    /// `daemon.pem`, or the folder that holds it.
    pub keys: PathBuf,
    /// The traced command, for the capture's manifest.
    pub command: Vec<String>,
    pub spool_folder: PathBuf,
    pub spool_size: u64,
    /// How long a full spool, or the end of the run, waits for a receiver that takes nothing.
    pub patience: Duration,
    pub card: Option<CardControl>,
}

impl Options {
    pub fn new(to: impl Into<String>, keys: impl Into<PathBuf>) -> Self {
        Self {
            to: to.into(),
            keys: keys.into(),
            command: Vec::new(),
            // Unlike /tmp, it is seldom held in the memory that is being traced.
            spool_folder: "/var/tmp".into(),
            spool_size: 1 << 30,
            patience: Duration::from_secs(60),
            card: None,
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot reach a receiver at {to}: {cause}; start `hmtt receive` there first")]
    Unreachable { to: String, cause: io::Error },
    #[error("{to}: {cause}")]
    Link { to: String, cause: hmtt_link::Error },
    #[error(transparent)]
    Keys(hmtt_link::Error),
    #[error("the receiver at {to} refuses: {reason}")]
    Refused { to: String, reason: String },
    #[error("cannot spool events in {folder}: {cause}")]
    Spool { folder: PathBuf, cause: io::Error },
    #[error("the receiver has taken nothing for {0:?}")]
    Silent(Duration),
    #[error("{cause}; {count} events were not delivered, and the capture is unfinished")]
    Undelivered { cause: Arc<Error>, count: u64 },
    #[error("{0}; all events were delivered, but the capture may be unfinished")]
    Unconfirmed(Arc<Error>),
}

/// What the sink and the courier's thread share.
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

struct State {
    spool: Spool,
    sent: u64,
    delivered: u64,
    ending: bool,
    /// Set once, by whichever side ends the shipping.
    outcome: Option<Result<(), Arc<Error>>>,
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect(UNPOISONED)
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.lock());
        self.changed.notify_all();
    }

    /// Waits until `ready` or an outcome, for at most `limit`.
    fn wait(&self, limit: Duration, ready: impl Fn(&State) -> bool) -> MutexGuard<'_, State> {
        let waiting = |state: &mut State| state.outcome.is_none() && !ready(state);
        self.changed.wait_timeout_while(self.lock(), limit, waiting).expect(UNPOISONED).0
    }
}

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
