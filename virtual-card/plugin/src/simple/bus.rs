//! The memory bus: gives each access its time, and passes on those that the phase allows.

use hmtt_machine::Line;
use hmtt_protocol::{BusRecord, LINE_SHIFT, Op, PhysAddr};
use hmtt_vm_abi::{Origin, Truth};

use super::clock::Clock;
use crate::output::Output;
use crate::phase::Phase;

pub struct Bus {
    pub clock: Clock,
    pub phase: Phase,
    pub output: Output,
}

impl Bus {
    /// Returns the number of its record, if it has one.
    #[inline(always)]
    pub fn access(&mut self, line: Line, op: Op, by: Origin, truth: Option<Truth>) -> Option<u64> {
        self.phase.passes_accesses().then(|| {
            let record = BusRecord::new(self.clock.now(), PhysAddr(line << LINE_SHIFT), op);
            self.output.push(record, by, truth);
            self.output.records - 1
        })
    }

    /// The first marker starts bus time.
    pub fn start_if_armed(&mut self) {
        if self.phase == Phase::Armed {
            self.phase = Phase::Ready;
            self.clock.restart();
        }
    }

    pub fn marker(&mut self, paddr: PhysAddr, truth: Option<Truth>) {
        self.output.push(BusRecord::new(self.clock.now(), paddr, Op::Read), Origin::NOBODY, truth);
        self.output.flush_if_stale(self.clock.now());
    }

    pub fn halt(&mut self, cpu: u32) {
        if self.clock.halt(cpu) {
            // The guest's clock stands still while we wait for the host, so that is no idle time.
            self.output.flush_if_stale(self.clock.now());
            self.clock.begin_idling();
        }
    }

    pub fn flush(&mut self) {
        self.output.flush(self.clock.now());
    }
}
