//! The memory bus: gives each access its time, and passes on those that the phase allows.

use hmtt_machine::Line;
use hmtt_protocol::{BusRecord, LINE_SHIFT, Op, PhysAddr};
use hmtt_vm_abi::Truth;

use crate::clock::Clock;
use crate::output::Output;
use crate::phase::Phase;

pub struct Bus {
    pub clock: Clock,
    pub phase: Phase,
    pub output: Output,
}

impl Bus {
    #[inline(always)]
    pub fn access(&mut self, line: Line, op: Op, truth: Option<Truth>) {
        if self.phase.passes_accesses() {
            let record = BusRecord::new(self.clock.now(), PhysAddr(line << LINE_SHIFT), op);
            self.output.push(record, truth);
        }
    }

    /// The first marker starts bus time.
    pub fn start_if_armed(&mut self) {
        if self.phase == Phase::Armed {
            self.phase = Phase::Ready;
            self.clock.restart();
        }
    }

    pub fn marker(&mut self, paddr: PhysAddr, truth: Option<Truth>) {
        self.output.push(BusRecord::new(self.clock.now(), paddr, Op::Read), truth);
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
