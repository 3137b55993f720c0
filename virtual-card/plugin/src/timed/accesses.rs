//! Hands fetches, loads and stores to the model, and notes what caused each of its requests.

use hmtt_machine::Line;
use hmtt_machine::code::{Step, Store};
use hmtt_machine::system::{Access, PageTables, RequestKind, Walk};
use hmtt_protocol::{LINE_SHIFT, LINE_SIZE, PhysAddr, VirtAddr};
use hmtt_vm_abi::{Cause, Origin, WINDOW};

use super::blocks::{Accessor, Translated};
use super::state::RCX;
use crate::causes::{Cpu, Maker};
use crate::phase::Phase;
use crate::qemu::AccessInfo;
use crate::ram::Ram;

use super::card::TimedCard;

const MOST_CACHED_WALKS: usize = 1 << 12;

pub(super) struct Tables<'a>(pub &'a Ram, pub PhysAddr);

impl PageTables for Tables<'_> {
    fn walk(&self, vaddr: VirtAddr) -> Option<Walk> {
        Some(self.0.walk(self.1, vaddr)?.walk)
    }
}

impl TimedCard {
    #[inline(never)]
    pub(super) fn fetch_code(&mut self, block: &Translated) {
        for line in block.place.lines() {
            if !self.system.has_code(line) {
                self.system.fetch_code(line, block.place.fetcher_of(line).on_cpu(self.cpu).0);
                self.label(line, if block.is_user { Maker::UserCode } else { Maker::Kernel });
            }
        }
    }

    #[inline(always)]
    pub(super) fn describe(
        &self,
        by: Origin,
        (vaddr, paddr): (VirtAddr, PhysAddr),
        size: u64,
        is_write: bool,
    ) -> Access {
        let offset = vaddr.0 % LINE_SIZE;
        let bytes = u64::MAX >> (LINE_SIZE - size.min(LINE_SIZE)) << offset;
        let origin = by.on_cpu(self.cpu).at_byte(offset).0;
        Access { vaddr, line: paddr.0 >> LINE_SHIFT, is_write, bytes, instruction: by.0, origin }
    }

    /// Must be called from QEMU's callback for this access. It must be `CAREFUL` if the truth is wanted,
    /// or if the instruction's stores bypass the caches.
    #[inline(always)]
    pub(super) fn access<const CAREFUL: bool>(
        &mut self,
        info: AccessInfo,
        vaddr: VirtAddr,
        by: Accessor,
    ) {
        if let (Some(kind), Some(paddr)) =
            (self.guest.kinds.known(info), self.own.translations.get(vaddr))
            && vaddr.0 % LINE_SIZE + u64::from(kind.size) <= LINE_SIZE
        {
            let access = self.describe(by.origin(), (vaddr, paddr), kind.size.into(), kind.write);
            if CAREFUL && kind.write || !self.system.hits(access) {
                self.touch(by, (vaddr, paddr), kind.size.into(), kind.write);
            }
        } else {
            self.access_slowly(info, vaddr, by);
        }
    }

    #[inline(never)]
    fn access_slowly(&mut self, info: AccessInfo, start: VirtAddr, by: Accessor) {
        let kind = self.guest.kinds.learn(info);
        let last = start.0.wrapping_add(u64::from(kind.size) - 1);
        for virtual_line in start.0 >> LINE_SHIFT..=last >> LINE_SHIFT {
            let vaddr = start.max(VirtAddr(virtual_line << LINE_SHIFT));
            let known = self.own.translations.get(vaddr);
            if let Some(paddr) = known.or_else(|| self.ask_qemu(info, vaddr, kind.write)) {
                self.touch(by, (vaddr, paddr), last - vaddr.0 + 1, kind.write);
            }
        }
    }

    /// `None` for all that bypasses the caches: devices, ROM and markers.
    fn ask_qemu(&mut self, info: AccessInfo, vaddr: VirtAddr, write: bool) -> Option<PhysAddr> {
        // SAFETY: `access` is called from the callback, and `vaddr` is a byte of that access.
        let paddr = unsafe { self.guest.locate(info, vaddr, write) }?;
        if !WINDOW.contains(paddr) || self.phase == Phase::Booting {
            self.own.translations.insert(vaddr, paddr);
            return Some(paddr);
        }
        if !write && self.phase.passes_markers() {
            self.pass_marker(paddr);
        }
        None
    }

    /// A user instruction can touch the kernel's memory, as when an interrupt pushes its frame.
    #[inline(always)]
    pub(super) fn maker_of(&self, vaddr: VirtAddr) -> Maker {
        if self.block().is_user && (vaddr.0 as i64) >= 0 {
            Maker::UserData(vaddr)
        } else {
            Maker::Kernel
        }
    }

    #[inline(never)]
    fn touch(&mut self, by: Accessor, place: (VirtAddr, PhysAddr), size: u64, is_write: bool) {
        const UNPLANNED: &Step = &Step::NONE;
        let access = self.describe(by.origin(), place, size, is_write);
        // An interrupt's accesses are made in the name of an earlier instruction.
        let step = self.block().plan.steps.get(by.index()).unwrap_or(UNPLANNED);
        let fills_line = is_write
            && step.store == Store::String
            && access.vaddr.0.is_multiple_of(LINE_SIZE)
            && self.register(RCX).saturating_mul(size) >= LINE_SIZE;
        self.system.access(step, access, fills_line, &Tables(&self.guest.ram, self.own.page_table));
        if is_write && self.causes.is_wanted() {
            let (cpu, maker) =
                (Cpu { number: self.cpu, ram: &self.guest.ram }, self.maker_of(access.vaddr));
            self.causes.note_store(cpu, access.line, maker);
        }
        if self.system.has_new_requests() {
            self.label(access.line, self.maker_of(access.vaddr));
        }
        if self.system.cached_walks.len() >= MOST_CACHED_WALKS {
            self.sum_up_walks();
        }
    }

    /// Says of each new request whether it is to be recorded, and what caused it: `maker`, by an access
    /// to `line`.
    #[inline(never)]
    pub(super) fn label(&mut self, line: Line, maker: Maker) {
        let (cpu, causes) = (Cpu { number: self.cpu, ram: &self.guest.ram }, &mut self.causes);
        for request in self.system.new_requests() {
            let is_marker = matches!(request.kind, RequestKind::Direct(_))
                && request.origin == Origin::NOBODY.0;
            request.is_wanted = self.phase.passes_accesses() || is_marker;
            self.bus.uses.iter_mut().for_each(|uses| uses.open(request.ticket));
            if !causes.is_wanted() {
                continue;
            }
            let truth = match (request.kind, maker) {
                (RequestKind::WriteBack, _) => causes.of_write_back(request.line),
                (RequestKind::Direct(_), _) => {
                    causes.without_process(Cause::Device).filter(|_| !is_marker)
                }
                (RequestKind::Walk, Maker::UserData(vaddr)) => {
                    causes.of_process(cpu, Cause::PageWalk, vaddr)
                }
                // A prefetch stays within the page.
                (_, Maker::UserData(vaddr)) => {
                    let distance = request.line.wrapping_sub(line) << LINE_SHIFT;
                    causes.of_process(cpu, Cause::User, VirtAddr(vaddr.0.wrapping_add(distance)))
                }
                _ => Some(causes.of_access(cpu, request.line, maker)),
            };
            request.label = truth.unwrap_or_default().to_words();
        }
        if self.bus.is_full(&self.system) {
            self.bus.release(&mut self.system, false);
        }
    }
}
