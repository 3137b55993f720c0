//! Tells the truth's witness what the kernel and the allocators do.

use hmtt_protocol::{PAGE_SIZE, VirtAddr};
use hmtt_vm_abi::{HeapCall, Milestone};

use super::flow::Tap;
use super::state::{RCX, RDI, RDX, RSI};
use crate::qemu::AccessInfo;
use crate::ram::Ram;
use crate::stream::{Access, Deed};

impl Tap {
    /// At the function's first instruction.
    pub fn pass_milestone(&mut self, milestone: Milestone) {
        let [first, second, third] = [RDI, RSI, RDX].map(|it| self.register(it));
        self.show(match milestone {
            Milestone::GivesPage => {
                Deed::GivesPage { page: first, area: second, vaddr: VirtAddr(third) }
            }
            Milestone::StartsTask => Deed::StartsTask(first),
            Milestone::EndsSpace => Deed::EndsSpace(first),
        });
    }

    /// For the kernel's `rep stos`.
    pub fn access_of_filling(&mut self, info: AccessInfo, vaddr: VirtAddr, by: Access) {
        if vaddr.0.is_multiple_of(PAGE_SIZE)
            && self.register(RCX).saturating_mul(self.kind_of(info).size()) >= PAGE_SIZE
            && let Some(paddr) = Ram::kernel_physical(vaddr.0)
        {
            self.show(Deed::Clears(paddr.frame()));
        }
        self.access_of_string(info, vaddr, by);
    }

    /// For a program's `call`.
    pub fn access_of_call(&mut self, info: AccessInfo, vaddr: VirtAddr, by: Access) {
        if (vaddr.0 as i64) >= 0 && self.kind_of(info).is_write() {
            self.cpu.caller.push_return_address(vaddr);
        }
        self.access(info, vaddr, by);
    }

    pub fn enter_allocator(&mut self, call: HeapCall) {
        let deed = self.context().and_then(|context| self.cpu.caller.enter(call, context));
        deed.into_iter().for_each(|deed| self.show(deed));
        self.watch_next_block();
    }
}
