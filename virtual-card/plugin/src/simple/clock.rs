//! Bus time, which keeps step with the guest's clock: a cycle for each instruction.

use std::time::Instant;

use hmtt_protocol::Cycles;

pub struct Clock {
    now: Cycles,
    halted: Vec<bool>,
    /// While all CPUs are halted, QEMU may advance the guest's clock by the host's, and so do we.
    follows_host: bool,
    idle_since: Option<Instant>,
}

impl Clock {
    pub fn new(cpus: usize, follows_host: bool) -> Self {
        Self { now: Cycles(0), halted: vec![true; cpus], follows_host, idle_since: None }
    }

    #[inline(always)]
    pub fn now(&self) -> Cycles {
        self.now
    }

    #[inline(always)]
    pub fn advance(&mut self, cycles: u64) {
        self.now.0 += cycles;
    }

    pub fn restart(&mut self) {
        self.now = Cycles(0);
    }

    pub fn wake(&mut self, cpu: u32) {
        self.halted[cpu as usize] = false;
        if let Some(since) = self.idle_since.take() {
            self.advance(since.elapsed().as_nanos() as u64);
        }
    }

    /// Says whether all CPUs are halted now.
    pub fn halt(&mut self, cpu: u32) -> bool {
        self.halted[cpu as usize] = true;
        self.halted.iter().all(|&halted| halted)
    }

    pub fn begin_idling(&mut self) {
        self.idle_since = self.follows_host.then(Instant::now);
    }
}
