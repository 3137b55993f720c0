//! The user's requests to stop.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// The signal that last asked us to stop, if it is still to be dealt with.
#[derive(Default)]
pub struct Interrupts(Arc<AtomicUsize>);

impl Interrupts {
    /// Where a signal handler is to store its signal's number.
    pub fn flag(&self) -> Arc<AtomicUsize> {
        Arc::clone(&self.0)
    }

    pub fn pending(&self) -> bool {
        self.0.load(Relaxed) != 0
    }

    pub(crate) fn take(&self) -> Option<i32> {
        Some(self.0.swap(0, Relaxed) as i32).filter(|&signal| signal != 0)
    }
}
