//! The guest's memory, read where QEMU keeps it.

use hmtt_machine::system::Walk;
use hmtt_protocol::{PAGE_SHIFT, PhysAddr, VirtAddr};
use hmtt_vm_abi::{HIGH_MEMORY_START, LOW_MEMORY};

/// Where Linux maps its image, and all of memory, when booted with `nokaslr`.
const KERNEL_IMAGE: u64 = 0xffff_ffff_8000_0000;
const KERNEL_IMAGE_SIZE: u64 = 512 << 20;
const DIRECT_MAP: u64 = 0xffff_8880_0000_0000;
const FIRMWARE_END: u64 = 1 << 20;

const PRESENT: u64 = 1;
const HUGE: u64 = 1 << 7;
const NO_EXECUTE: u64 = 1 << 63;
const ENTRY_ADDRESS: u64 = 0x000f_ffff_ffff_f000;

#[derive(Clone, Copy)]
pub struct Ram {
    /// In QEMU's address space, once some code has given it away.
    start: Option<usize>,
    size: u64,
}

type Visit<'a> = &'a mut dyn FnMut(VirtAddr, PhysAddr, u64);

/// What a page walk has found.
pub struct Leaf {
    pub walk: Walk,
    pub paddr: PhysAddr,
}

impl Ram {
    pub fn new(size: u64) -> Self {
        Self { start: None, size }
    }

    /// Learns where RAM lies from code whose physical address is plain: the kernel's, or while
    /// booting the firmware's, which runs without paging.
    pub fn locate(&mut self, vaddr: VirtAddr, host: *const u8, booting: bool) {
        let offset = match vaddr.0.checked_sub(KERNEL_IMAGE) {
            Some(offset @ ..KERNEL_IMAGE_SIZE) => Some(offset),
            _ => Some(vaddr.0).filter(|at| booting && (FIRMWARE_END..LOW_MEMORY).contains(at)),
        };
        self.start = self.start.or(offset.map(|offset| host as usize - offset as usize));
    }

    pub fn is_located(&self) -> bool {
        self.start.is_some()
    }

    pub fn end(&self) -> PhysAddr {
        PhysAddr(self.at_offset(self.size - 1).map_or(0, |last| last.0 + 1))
    }

    pub fn at_offset(&self, offset: u64) -> Option<PhysAddr> {
        let above_hole = offset.checked_sub(LOW_MEMORY).map(|rest| HIGH_MEMORY_START.0 + rest);
        (offset < self.size).then_some(PhysAddr(above_hole.unwrap_or(offset)))
    }

    pub fn at_host(&self, host: *const u8) -> Option<PhysAddr> {
        self.at_offset((host as usize).checked_sub(self.start?)? as u64)
    }

    pub fn offset_of(&self, paddr: PhysAddr) -> Option<u64> {
        let offset = match paddr.0.checked_sub(HIGH_MEMORY_START.0) {
            Some(rest) => LOW_MEMORY.checked_add(rest),
            None => Some(paddr.0).filter(|&low| low < LOW_MEMORY),
        };
        offset.filter(|&offset| offset < self.size)
    }

    pub fn word(&self, paddr: PhysAddr) -> Option<u64> {
        let offset = self.offset_of(paddr).filter(|offset| offset + 8 <= self.size)?;
        // SAFETY: the eight bytes lie in the guest's RAM, which QEMU keeps mapped in one piece.
        Some(unsafe { ((self.start? + offset as usize) as *const u64).read_unaligned() })
    }

    /// They must be let go before the guest runs on.
    pub fn bytes(&self, paddr: PhysAddr, count: usize) -> Option<&[u8]> {
        let offset = self.offset_of(paddr).filter(|offset| offset + count as u64 <= self.size)?;
        // SAFETY: they lie in the guest's RAM, which QEMU keeps mapped in one piece.
        Some(unsafe {
            std::slice::from_raw_parts((self.start? + offset as usize) as *const u8, count)
        })
    }

    /// For an address in the kernel's image or its direct map.
    pub fn kernel_physical(address: u64) -> Option<PhysAddr> {
        address.checked_sub(KERNEL_IMAGE).or(address.checked_sub(DIRECT_MAP)).map(PhysAddr)
    }

    pub fn kernel_word(&self, address: u64, offset: u64) -> Option<u64> {
        self.word(Self::kernel_physical(address.wrapping_add(offset))?)
    }

    pub fn walk(&self, root: PhysAddr, vaddr: VirtAddr) -> Option<Leaf> {
        let (mut table, mut walk) = (root.0 & ENTRY_ADDRESS, Walk::default());
        for shift in [39, 30, 21, PAGE_SHIFT] {
            let entry = PhysAddr(table + (vaddr.0 >> shift) % 512 * 8);
            walk.entries[walk.levels] = entry;
            walk.levels += 1;
            let value = self.word(entry).filter(|value| value & PRESENT != 0)?;
            table = value & ENTRY_ADDRESS;
            if shift == PAGE_SHIFT || value & HUGE != 0 {
                let paddr = PhysAddr((table >> shift << shift) | (vaddr.0 % (1 << shift)));
                return Some(Leaf { walk, paddr });
            }
        }
        None
    }

    /// Calls `visit` with the addresses and the size of each page of a program, or of each that it may execute.
    pub fn user_pages(&self, root: PhysAddr, only_code: bool, visit: Visit) {
        let rights = if only_code { PRESENT | NO_EXECUTE } else { PRESENT };
        self.scan(root.0, (39, 0), rights, visit);
    }

    fn scan(&self, table: u64, (shift, start): (u32, u64), rights: u64, visit: Visit) {
        let entries = self.bytes(PhysAddr(table), if shift == 39 { 256 * 8 } else { 512 * 8 });
        for (index, entry) in (0..).zip(entries.unwrap_or_default().as_chunks().0) {
            let value = u64::from_le_bytes(*entry);
            let (vaddr, next) = (start + (index << shift), value & ENTRY_ADDRESS);
            if value & rights != PRESENT {
                continue;
            } else if shift == PAGE_SHIFT || value & HUGE != 0 {
                visit(VirtAddr(vaddr), PhysAddr(next >> shift << shift), 1 << shift);
            } else {
                self.scan(next, (shift - 9, vaddr), rights, visit);
            }
        }
    }
}
