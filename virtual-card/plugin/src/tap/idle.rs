//! The guest's time that no block shows, and that the machine has to add to its own.

use crate::stream::Gap;

#[derive(Default)]
pub struct Idle {
    /// Whether such time has passed since the last reading of the clock.
    pub has_gap: bool,
    /// Whether the guest has been idle since a program last ran.
    was_idle: bool,
    /// The daemon's time since then. It counts if the guest would have been idle without the daemon,
    /// or a sleep would seem shorter.
    owed: u64,
    last_counter: u64,
}

impl Idle {
    pub fn halt_all(&mut self) {
        (self.has_gap, self.was_idle) = (true, true);
    }

    pub fn run_program(&mut self) {
        (self.was_idle, self.owed) = (false, 0);
    }

    /// `is_daemon_alone` says that nothing else has run, or waited for it.
    pub fn read_clock(&mut self, counter: u64, is_daemon_alone: bool) -> Gap {
        let length = counter.saturating_sub(std::mem::replace(&mut self.last_counter, counter));
        let is_open = std::mem::take(&mut self.has_gap);
        self.owed += if is_daemon_alone && !is_open { length } else { 0 };
        Gap { is_open, more: if self.was_idle { std::mem::take(&mut self.owed) } else { 0 } }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_daemons_time_counts_only_within_a_sleep() {
        let mut idle = Idle::default();
        assert_eq!(idle.read_clock(100, true).more, 0);
        idle.run_program();
        assert_eq!(idle.read_clock(130, true).more, 0);
        idle.halt_all();
        assert_eq!(idle.read_clock(500, false), Gap { is_open: true, more: 30 });
        assert_eq!(idle.read_clock(540, true), Gap { is_open: false, more: 40 });
    }
}
