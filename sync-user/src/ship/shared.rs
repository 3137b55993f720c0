//! What the sink and the courier's thread share.

use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::Duration;

use super::error::Error;
use super::spool::Spool;

pub const UNPOISONED: &str = "neither side of the spool panics";

pub struct Shared {
    pub state: Mutex<State>,
    pub changed: Condvar,
}

pub struct State {
    pub spool: Spool,
    pub sent: u64,
    pub delivered: u64,
    pub ending: bool,
    /// Set once, by whichever side ends the shipping.
    pub outcome: Option<Result<(), Arc<Error>>>,
}

impl Shared {
    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect(UNPOISONED)
    }

    pub fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.lock());
        self.changed.notify_all();
    }

    /// Waits until `ready` or an outcome, for at most `limit`.
    pub fn wait(&self, limit: Duration, ready: impl Fn(&State) -> bool) -> MutexGuard<'_, State> {
        let waiting = |state: &mut State| state.outcome.is_none() && !ready(state);
        self.changed.wait_timeout_while(self.lock(), limit, waiting).expect(UNPOISONED).0
    }
}
