//! The TLBs. The last step of each miss's walk reaches the bus, as if page tables were uncached.

use hmtt_machine::Tlb;
use hmtt_protocol::{LINE_SHIFT, Op, VirtAddr};
use hmtt_vm_abi::{Cause, Origin};

use super::memory::Memory;
use crate::causes::Cpu;

/// One for each CPU, or none.
pub struct Tlbs(Vec<Tlb>);

impl Tlbs {
    pub fn new(count: usize) -> Self {
        Self(vec![Tlb::default(); count])
    }

    pub fn are_modelled(&self) -> bool {
        !self.0.is_empty()
    }

    pub fn flush(&mut self, cpu: u32) {
        if let Some(tlb) = self.0.get_mut(cpu as usize) {
            tlb.flush();
        }
    }

    /// For an access of user code to user data.
    #[inline(always)]
    pub fn translate(&mut self, cpu: Cpu, vaddr: VirtAddr, by: Origin, memory: &mut Memory) {
        if let Some(tlb) = self.0.get_mut(cpu.number as usize)
            && !tlb.hits(vaddr)
        {
            walk(tlb, cpu, vaddr, by, memory);
        }
    }
}

fn walk(tlb: &mut Tlb, cpu: Cpu, vaddr: VirtAddr, by: Origin, memory: &mut Memory) {
    let Memory { bus, causes, .. } = memory;
    let process = causes.witness.process(cpu.ram, cpu.number);
    if let Some(leaf) = process.and_then(|process| cpu.ram.walk(process.page_table, vaddr)) {
        tlb.insert(vaddr, leaf.shift);
        let truth = causes.of_process(cpu, Cause::PageWalk, vaddr).filter(|_| causes.is_wanted());
        bus.access(leaf.entry().0 >> LINE_SHIFT, Op::Read, by.walking(), truth);
    }
}
