//! The TLBs. The last step of each miss's walk reaches the bus, as if page tables were uncached.

use hmtt_machine::Tlb;
use hmtt_machine::system::PageTables;
use hmtt_protocol::{LINE_SHIFT, Op, VirtAddr};
use hmtt_vm_abi::Origin;

use super::bus::Bus;
use crate::card::truth::Maker;
use crate::card::view::View;

/// One for each CPU, or none.
pub struct Tlbs(Vec<Tlb>);

impl Tlbs {
    pub fn new(count: usize) -> Self {
        Self(vec![Tlb::default(); count])
    }

    pub fn flush(&mut self, cpu: u32) {
        if let Some(tlb) = self.0.get_mut(cpu as usize) {
            tlb.flush();
        }
    }

    pub fn flush_all(&mut self) {
        self.0.iter_mut().for_each(Tlb::flush);
    }

    /// For an access of user code to user data.
    #[inline(always)]
    pub fn translate(&mut self, view: &mut View, vaddr: VirtAddr, by: Origin, bus: &mut Bus) {
        if let Some(tlb) = self.0.get_mut(view.cpu as usize)
            && !tlb.hits(vaddr)
            && let Some(walk) = view.pages.walk(vaddr)
        {
            tlb.insert(vaddr, walk.size_shift());
            let causes = &mut view.causes;
            let truth = causes.is_wanted().then(|| causes.of_walk(Maker::UserData(vaddr)));
            let line = walk.entries[walk.levels - 1].0 >> LINE_SHIFT;
            bus.access(line, Op::Read, by.walking(), truth);
        }
    }
}
