//! A translated block's constants, packed into its callback's one datum.

use std::ops::Range;

use hmtt_machine::Line;
use hmtt_protocol::{LINE_SHIFT, LINE_SIZE, PhysAddr, VirtAddr};
use hmtt_vm_abi::Origin;

use crate::qemu::Datum;
use crate::ram::KERNEL_IMAGE;

const LINES_SHIFT: u32 = 15;
const IN_KERNEL: u64 = 1 << 23;
/// And not in a module, so that its virtual address follows from the physical one.
const IN_IMAGE: u64 = 1 << 24;
const START_SHIFT: u32 = 25;

/// From the lowest bit: its instructions, its lines, the two flags, and its physical address.
#[derive(Clone, Copy)]
pub struct Block(pub Datum);

impl Block {
    /// Without a `start` it lies in ROM, and has no lines.
    pub fn new(vaddr: VirtAddr, start: Option<PhysAddr>, size: u64, instructions: usize) -> Self {
        let place = start.map_or(0, |PhysAddr(start)| {
            let lines = (start % LINE_SIZE + size).div_ceil(LINE_SIZE);
            let in_kernel = if (vaddr.0 as i64) < 0 { IN_KERNEL } else { 0 };
            let in_image = if vaddr.0 == KERNEL_IMAGE.wrapping_add(start) { IN_IMAGE } else { 0 };
            start << START_SHIFT | in_image | in_kernel | lines << LINES_SHIFT
        });
        Self(place as Datum | instructions)
    }

    #[inline(always)]
    pub fn instructions(self) -> u64 {
        self.0 as u64 % (1 << LINES_SHIFT)
    }

    #[inline(always)]
    pub fn lines(self) -> Range<Line> {
        let first = self.0 as u64 >> (START_SHIFT + LINE_SHIFT);
        first..first + (self.0 as u64 >> LINES_SHIFT) % 256
    }

    /// The block's first code in one of its lines.
    #[inline(always)]
    pub fn fetcher_of(self, line: Line) -> Origin {
        let paddr = (self.0 as u64 >> START_SHIFT).max(line << LINE_SHIFT);
        let code = match self.0 as u64 & (IN_KERNEL | IN_IMAGE) {
            0 => paddr,
            IN_KERNEL => Origin::SOME_KERNEL_CODE,
            _ => KERNEL_IMAGE + paddr,
        };
        Origin::instruction(code).at_byte(paddr % LINE_SIZE)
    }
}
