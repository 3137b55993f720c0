//! The way of an access into the stream.

use hmtt_protocol::{LINE_SIZE, PAGE_SIZE, PhysAddr, VirtAddr};
use hmtt_vm_abi::WINDOW;

use super::flow::Tap;
use super::phase::Phase;
use super::state::RCX;
use crate::qemu::AccessInfo;
use crate::stream::{Access, Happening, Note};

impl Tap {
    /// Must be called from QEMU's callback for this access. `by` has its instruction.
    #[inline(always)]
    pub fn access(&mut self, info: AccessInfo, vaddr: VirtAddr, by: Access) {
        if !self.is_open {
            return;
        }
        let words = &mut self.relay.chunk.words;
        if let Some(kind) = self.kinds.known(info)
            && self.cpu.translations.has(vaddr, VirtAddr(vaddr.0.wrapping_add(kind.reach.into())))
            && words.len() < words.capacity()
        {
            words.push(by.and(kind.access()).at(vaddr));
        } else {
            self.access_slowly(info, vaddr, by);
        }
    }

    /// The same for an instruction that makes several, one behind the other.
    #[inline(always)]
    pub fn access_piece(&mut self, info: AccessInfo, vaddr: VirtAddr, by: Access) {
        if let Some(last) = self.relay.chunk.words.last_mut().filter(|_| self.is_open)
            && let Some(kind) = self.kinds.known(info)
            && (vaddr.0.wrapping_sub(1) ^ vaddr.0.wrapping_add(kind.reach.into())) < PAGE_SIZE
            && let Some(both) =
                Access(last.0).joined_with(Access(by.and(kind.access()).at(vaddr).0))
        {
            *last = both;
        } else {
            self.access(info, vaddr, by);
        }
    }

    /// The same for `rep stos` and `rep movs`, by which the kernel also clears and copies pages.
    #[inline(always)]
    pub fn access_of_string(&mut self, info: AccessInfo, vaddr: VirtAddr, by: Access) {
        if !vaddr.0.is_multiple_of(LINE_SIZE) {
            return self.access(info, vaddr, by);
        }
        let kind = self.kind_of(info);
        let length = self.register(RCX).saturating_mul(kind.size());
        if self.is_open {
            self.access(
                info,
                vaddr,
                if length >= LINE_SIZE { by.and(Access::SPECIAL) } else { by },
            );
        } else if self.follows
            && kind.is_write()
            && vaddr.0.is_multiple_of(PAGE_SIZE)
            && length >= PAGE_SIZE
            && let Some(PhysAddr(start)) = self.ask_qemu(info, vaddr)
        {
            self.tell(Happening::Overwritten(start / LINE_SIZE..(start + PAGE_SIZE) / LINE_SIZE));
        }
    }

    #[inline(never)]
    fn access_slowly(&mut self, info: AccessInfo, first: VirtAddr, by: Access) {
        let kind = self.kinds.learn(info);
        for vaddr in [first, VirtAddr(first.0.wrapping_add(kind.reach.into()))] {
            if !self.cpu.translations.has(vaddr, vaddr) {
                let Some(paddr) = self.ask_qemu(info, vaddr) else { return };
                self.tell_page(vaddr, paddr);
            }
        }
        self.relay.chunk.words.push(by.and(kind.access()).at(first));
    }

    pub fn kind_of(&mut self, info: AccessInfo) -> Access {
        self.kinds.learn(info).access()
    }

    /// For an instruction that may read a marker or ring a device, which counts even where all else does not.
    pub fn access_anyway(&mut self, info: AccessInfo, vaddr: VirtAddr, by: Access) {
        let is_kernels_load = (vaddr.0 as i64) < 0 && !self.kind_of(info).is_write();
        if self.is_open {
            self.access(info, vaddr, by);
        } else if !is_kernels_load || self.own_code.is_marker_address(vaddr) {
            self.ask_qemu(info, vaddr);
        }
    }

    /// `None` for all that bypasses the caches: devices, ROM and markers.
    fn ask_qemu(&mut self, info: AccessInfo, vaddr: VirtAddr) -> Option<PhysAddr> {
        let is_write = self.kind_of(info).is_write();
        // SAFETY: both callers run in the callback, and `vaddr` is a byte of its access.
        let paddr = unsafe { self.guest.locate(info, vaddr, is_write) }?;
        if !WINDOW.contains(paddr) || self.phase == Phase::Booting {
            return Some(paddr);
        }
        if !is_write && self.phase.passes_markers() {
            let is_first = self.phase == Phase::Armed;
            self.phase = if is_first { Phase::Ready } else { self.phase };
            self.tell(Happening::Marker { paddr, is_first });
        }
        None
    }

    pub fn tell_page(&mut self, vaddr: VirtAddr, paddr: PhysAddr) {
        let (table, mut walk) = (self.cpu.page_table, None);
        if self.has_tlb && (vaddr.0 as i64) >= 0 {
            if self.cpu.table_in_tlb.replace(table) != Some(table) {
                self.tell(Happening::FlushTlb(None));
            }
            walk = self.guest.ram.walk(table, vaddr).map(|leaf| leaf.walk);
        }
        self.cpu.translations.insert(vaddr);
        self.note(Note::Page { vaddr, paddr, walk });
    }
}
