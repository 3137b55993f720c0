//! The receiver as its callers see it.

use std::panic::resume_unwind;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use hmtt_capture::{Manifest, Writer};
use hmtt_card::Card;

use crate::drain::drain;
use crate::store::Store;
use crate::{Progress, Result};

const TICK: Duration = Duration::from_millis(50);
const TICKS_A_FLUSH: u64 = 5;

/// Dropped without `finish`, it stores what has arrived and leaves the capture unfinished.
pub struct Receiver {
    pub(crate) store: Arc<Store>,
    ticker: Option<JoinHandle<()>>,
    card: Option<JoinHandle<()>>,
}

impl Receiver {
    pub fn create(directory: impl AsRef<Path>, manifest: Manifest) -> Result<Self> {
        let store = Arc::new(Store::new(Writer::create(directory, manifest)?));
        let shared = Arc::clone(&store);
        Ok(Self { store, ticker: Some(thread::spawn(move || tick(&shared))), card: None })
    }

    /// Drains the card on other threads. If the capture cannot be written, the card is dropped.
    ///
    /// # Panics
    /// If there is a card already.
    pub fn attach(&mut self, card: Box<dyn Card>) {
        assert!(self.card.is_none(), "a capture has one card");
        let store = Arc::clone(&self.store);
        self.card = Some(thread::spawn(move || drain(card, &store)));
    }

    /// Changes the manifest, for what is learnt only on the way.
    pub fn amend(&self, change: impl FnOnce(&mut Manifest)) -> Result<()> {
        self.store.record(self.store.writer.amend(change))
    }

    pub fn progress(&self) -> Progress {
        self.store.progress()
    }

    /// Fails if the card or the disk has.
    pub fn check(&self) -> Result<()> {
        self.store.check()
    }

    /// Whether there is a card that has more to give.
    pub fn is_draining(&self) -> bool {
        self.card.as_ref().is_some_and(|card| !card.is_finished())
    }

    /// Waits for the card to end, and marks the capture as finished.
    pub fn finish(mut self) -> Result<Progress> {
        self.card.take().into_iter().for_each(join);
        self.close()?;
        self.store.record(self.store.writer.finish())?;
        Ok(self.progress())
    }

    /// Stores what has arrived without waiting for more, and leaves the capture unfinished.
    pub fn abandon(mut self) -> Result<Progress> {
        self.close()?;
        Ok(self.progress())
    }

    fn close(&mut self) -> Result<()> {
        self.store.closing.store(true, Relaxed);
        self.card.take().into_iter().for_each(join);
        if let Some(ticker) = self.ticker.take() {
            ticker.thread().unpark();
            join(ticker);
            self.store.flush_events()?;
        }
        self.store.check()
    }
}

impl Drop for Receiver {
    fn drop(&mut self) {
        if let Err(error) = self.close() {
            log::debug!("{error}");
        }
    }
}

pub(crate) fn join(thread: JoinHandle<()>) {
    thread.join().unwrap_or_else(|panic| resume_unwind(panic))
}

/// Notices followers, and stores events that no others have come to push out.
fn tick(store: &Store) {
    for tick in 1.. {
        let followed = store.writer.is_followed();
        store.followed.store(followed, Relaxed);
        let due = followed || tick % TICKS_A_FLUSH == 0;
        if store.closing.load(Relaxed) || due && store.flush_events().is_err() {
            return;
        }
        thread::park_timeout(TICK);
    }
}
