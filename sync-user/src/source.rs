//! Streams of events that the daemon merges with those of the hooks.

use std::os::fd::BorrowedFd;
use std::process::Command;

use hmtt_protocol::Nanos;
use hmtt_protocol::event::Event;

/// Runs on the daemon's thread, so it must not block.
pub trait Source: Send {
    /// Appends what has happened since the last call, in any order, but a definition before its
    /// first use and no later in time. The daemon sorts stably. It delivers events up to `now`
    /// after this call, so one that is older and comes later has its time raised.
    fn poll(&mut self, now: Nanos, events: &mut Vec<Event>);

    /// Hears of each start, end and loss of the hooks' events, before a poll up to that time.
    fn observe(&mut self, _event: &Event) {}

    /// Asked after each poll: holds back delivery, if events older than `now` may still come.
    fn complete_until(&self, now: Nanos) -> Nanos {
        now
    }

    /// The last call, in place of [`Self::poll`].
    fn finish(&mut self, now: Nanos, events: &mut Vec<Event>) {
        self.poll(now, events);
    }

    /// Adjusts a command that is about to be spawned.
    fn prepare(&mut self, _command: &mut Command) {}

    /// A descriptor that is readable when the source must be polled before the period is over.
    fn wake(&self) -> Option<BorrowedFd<'_>> {
        None
    }
}
