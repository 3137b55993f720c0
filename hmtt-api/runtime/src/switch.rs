//! Whether the process records at all.

use core::sync::atomic::{AtomicBool, Ordering};

static OFF: AtomicBool = AtomicBool::new(false);

/// Whether there has turned out to be no daemon, or it has gone.
#[inline(always)]
pub fn is_off() -> bool {
    OFF.load(Ordering::Relaxed)
}

pub fn turn_off() {
    OFF.store(true, Ordering::Relaxed);
}
