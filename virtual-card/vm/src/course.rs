//! How far a run has come, and how much of it was recorded.

use std::time::Duration;

#[derive(Clone, Copy, Default)]
pub struct Course {
    /// On the guest's clock.
    latest_reading: u64,
    program_start: Option<u64>,
    /// In modelled time.
    recording_since: Option<u64>,
    pub(crate) stretches: u64,
    pub(crate) cold_reads: u64,
    pub(crate) recorded_ns: u64,
}

impl Course {
    pub(crate) fn read_clock(&mut self, counter: u64) {
        self.latest_reading = counter;
    }

    /// The first call comes as the program starts.
    pub(crate) fn set_recording(&mut self, is_on: bool, time: u64) {
        self.program_start.get_or_insert(self.latest_reading);
        match std::mem::replace(&mut self.recording_since, is_on.then_some(time)) {
            Some(since) => self.recorded_ns += time.saturating_sub(since),
            None => self.stretches += u64::from(is_on),
        }
    }

    pub fn is_recording(&self) -> bool {
        self.recording_since.is_some()
    }

    /// As `--skip` counts it.
    pub fn guest_time(&self) -> Duration {
        Duration::from_nanos(
            self.program_start.map_or(0, |start| self.latest_reading.saturating_sub(start)),
        )
    }
}
