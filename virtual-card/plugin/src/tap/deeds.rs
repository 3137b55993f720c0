//! Tells the truth's witness what the kernel and the allocators do.

use hmtt_protocol::{PAGE_SIZE, VirtAddr};
use hmtt_vm_abi::{HeapCall, Milestone};

use super::flow::Tap;
use super::heap_calls::Context;
use super::state::{RCX, RDI, RDX, RSI};
use crate::qemu::AccessInfo;
use crate::ram::Ram;
use crate::stream::{Access, Deed, Note};

impl Tap {
    /// The witness reads the guest's memory as it is now.
    pub fn show(&mut self, deed: Deed) {
        self.note(Note::Deed(deed));
        self.relay.hand_over();
    }

    /// `change` may take the CPU into a call of an allocator, or out of one.
    pub fn change_caller(&mut self, change: impl FnOnce(&mut Self) -> Option<Deed>) {
        let before = self.cpu.caller.is_in_call();
        change(self).into_iter().for_each(|deed| self.show(deed));
        if self.cpu.caller.is_in_call() != before {
            self.show(Deed::InAllocator(!before));
        }
    }

    #[inline(never)]
    pub fn go_on_in_allocator(&mut self) {
        self.change_caller(|tap| tap.context().and_then(|it| tap.cpu.caller.go_on(it)));
    }

    pub fn context(&self) -> Option<Context> {
        Some(Context { state: self.state?, ram: self.guest.ram, page_table: self.cpu.page_table })
    }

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

    /// For a program's `ret`.
    pub fn access_of_return(&mut self, info: AccessInfo, vaddr: VirtAddr, by: Access) {
        self.cpu.caller.pop_return_address(vaddr);
        self.access(info, vaddr, by);
    }

    pub fn enter_allocator(&mut self, call: HeapCall) {
        self.change_caller(|tap| tap.context().and_then(|it| tap.cpu.caller.enter(call, it)));
        self.watch_next_block();
    }
}
