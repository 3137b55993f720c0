//! The way from a CPU or a device, past the last-level cache, to the bus.

use std::ops::Range;

use hmtt_machine::{Cache, Line, Lookup};
use hmtt_protocol::{LINE_SHIFT, LINE_SIZE, Op};
use hmtt_vm_abi::Cause;

use crate::bus::Bus;
use crate::causes::{Causes, Cpu, Maker};

pub struct Memory {
    pub cache: Cache,
    pub bus: Bus,
    pub causes: Causes,
}

impl Memory {
    /// Without `WATCHED`, there is no truth, and the caller has mostly tried `hits_newest`.
    #[inline(always)]
    pub fn touch<const WATCHED: bool>(&mut self, cpu: Cpu, line: Line, write: bool, maker: Maker) {
        let has_truth = WATCHED && self.causes.is_wanted();
        let is_newest = WATCHED && self.cache.hits_newest(line, write);
        if !is_newest && let Lookup::Miss { written_back } = self.cache.access(line, write) {
            let truth = has_truth.then(|| self.causes.of_access(cpu, line, maker));
            self.bus.access(line, Op::Read, truth);
            if let Some(victim) = written_back {
                self.write_back(victim);
            }
        }
        if has_truth && write {
            self.causes.note_store(cpu, line, maker);
        }
    }

    /// A device goes straight to memory, so the cache gives up the lines first.
    pub fn transfer(&mut self, op: Op, bytes: Range<u64>) {
        let truth = self.causes.without_process(Cause::Device);
        for line in bytes.start >> LINE_SHIFT..bytes.end.div_ceil(LINE_SIZE) {
            // A line that the device overwrites need not be saved.
            if self.cache.remove(line) && op == Op::Read {
                self.write_back(line);
            }
            self.bus.access(line, op, truth);
        }
    }

    #[inline(always)]
    fn write_back(&mut self, line: Line) {
        self.bus.access(line, Op::Write, self.causes.of_write_back(line));
    }
}
