//! What the card knows of a block of translated code.

use std::ops::Range;

use hmtt_machine::Line;
use hmtt_machine::code::{Plan, Step};
use hmtt_protocol::{LINE_SHIFT, LINE_SIZE, PAGE_SIZE, PhysAddr, VirtAddr};
use hmtt_vm_abi::Origin;

#[derive(Default)]
#[repr(C, align(64))]
pub struct Translated {
    first_line: Line,
    line_count: u16,
    pub instructions: u16,
    pub is_user: bool,
    /// Of its first instruction.
    pub origin: Origin,
    /// How far each instruction lies behind the first.
    offsets: Box<[u16]>,
    /// Only a machine with time makes one.
    pub plan: Plan,
}

impl Translated {
    /// Without a `start` it lies in ROM, and has no lines. `sizes` are those of its instructions.
    pub fn new(
        (vaddr, start): (VirtAddr, Option<PhysAddr>),
        sizes: impl Iterator<Item = usize>,
        is_user: bool,
    ) -> Self {
        let mut size = 0;
        let offsets: Box<[u16]> = sizes
            .map(|next| {
                size += next as u16;
                size - next as u16
            })
            .collect();
        // The few bytes of an instruction that reach into the next page are not fetched.
        let size = u64::from(size).clamp(1, PAGE_SIZE - vaddr.0 % PAGE_SIZE);
        let lines = start.map_or(0, |start| (start.0 % LINE_SIZE + size).div_ceil(LINE_SIZE));
        let start = start.map_or(0, |start| start.0);
        let code = if (vaddr.0 as i64) < 0 { vaddr.0 } else { start };
        Self {
            first_line: start >> LINE_SHIFT,
            line_count: lines as u16,
            instructions: offsets.len() as u16,
            is_user,
            origin: Origin::instruction(code),
            offsets: if code == 0 { Box::default() } else { offsets },
            plan: Plan::default(),
        }
    }

    #[inline(always)]
    pub fn lines(&self) -> Range<Line> {
        self.first_line..self.first_line + u64::from(self.line_count)
    }

    /// Whether it has just a line or two, which both pass. Saves the host a loop, whose end it cannot guess.
    #[inline(always)]
    pub fn has_only(&self, mut passes: impl FnMut(Line) -> bool) -> bool {
        let Range { start, end } = self.lines();
        (1..=2).contains(&self.line_count) && passes(start) & passes(end - 1)
    }

    #[inline(always)]
    pub fn step(&self, index: usize) -> &Step {
        self.plan.steps.get(index).unwrap_or(&Step::NONE)
    }

    /// An interrupt's accesses are made in the name of an earlier instruction, which may be of another
    /// block.
    #[inline(always)]
    pub fn instruction(&self, index: usize) -> Origin {
        Origin(self.origin.0 + u64::from(self.offsets.get(index).copied().unwrap_or(0)))
    }

    /// The block's first code in one of its lines.
    #[inline(always)]
    pub fn fetcher_of(&self, line: Line) -> Origin {
        let line_start = (self.origin.0 & !(LINE_SIZE - 1)) + (line - self.first_line) * LINE_SIZE;
        let code = self.origin.0.max(line_start);
        Origin(code).at_byte(code % LINE_SIZE)
    }
}
