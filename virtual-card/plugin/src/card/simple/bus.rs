//! The memory bus: gives each access its time, and passes on those that are to be recorded.

use hmtt_machine::Line;
use hmtt_protocol::{BusRecord, Cycles, LINE_SHIFT, Op, PhysAddr};
use hmtt_vm_abi::{Origin, Truth};

use crate::card::output::Output;

pub struct Bus {
    pub output: Output,
    pub instructions: u64,
    /// The nanoseconds in which none ran.
    pub gaps: u64,
    /// The time at cycle 0.
    pub start: u64,
}

impl Bus {
    #[inline(always)]
    pub fn now(&self) -> u64 {
        self.instructions + self.gaps
    }

    /// Returns the number of its record, if it has one.
    #[inline(always)]
    pub fn access(&mut self, line: Line, op: Op, by: Origin, truth: Option<Truth>) -> Option<u64> {
        self.output.is_recording.then(|| {
            self.record(PhysAddr(line << LINE_SHIFT), op, by, truth);
            self.output.records - 1
        })
    }

    #[inline(always)]
    pub fn record(&mut self, paddr: PhysAddr, op: Op, by: Origin, truth: Option<Truth>) {
        self.output.push(BusRecord::new(Cycles(self.now() - self.start), paddr, op), by, truth);
    }
}
