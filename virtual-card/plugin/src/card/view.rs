//! What any card knows of the guest: its blocks, and for each CPU its pages and where it is.

use std::ptr::NonNull;

use hmtt_machine::Line;
use hmtt_machine::system::{PageTables, Walk};
use hmtt_protocol::{LINE_SHIFT, LINE_SIZE, PhysAddr, VirtAddr};
use hmtt_vm_abi::Origin;

use super::truth::{Causes, Maker};
use crate::block::Translated;
use crate::settings::Settings;
use crate::stream::{Access, Gap, PAGES, place_of};

/// What an access does to one line.
#[derive(Clone, Copy)]
pub struct Part {
    pub access: Access,
    pub vaddr: VirtAddr,
    pub line: Line,
    /// A bit for each byte.
    pub bytes: u64,
}

pub struct Pages {
    /// What to add to a virtual address.
    distances: [u64; PAGES],
    walks: [Option<Walk>; PAGES],
}

impl PageTables for Pages {
    fn walk(&self, vaddr: VirtAddr) -> Option<Walk> {
        self.walks[place_of(vaddr)]
    }
}

pub struct View {
    /// The one that runs.
    pub cpu: u32,
    pub pages: Box<Pages>,
    pub block: NonNull<Translated>,
    /// The same two of the others, by number. `None` for one that has yet to run.
    resting: Vec<Option<(Box<Pages>, NonNull<Translated>)>>,
    /// The first stands for the block before any other, and stays.
    blocks: Vec<NonNull<Translated>>,
    pub causes: Causes,
    /// The last reading of the time-stamp counter, and how many instructions had run by then.
    last_reading: Option<(u64, u64)>,
}

// SAFETY: it owns the blocks that it points to.
unsafe impl Send for View {}

fn no_pages() -> Box<Pages> {
    Box::new(Pages { distances: [0; _], walks: [None; _] })
}

impl View {
    pub fn new(settings: &Settings) -> Self {
        let block = NonNull::from(Box::leak(Box::default()));
        Self {
            cpu: 0,
            pages: no_pages(),
            block,
            resting: (0..settings.cpus).map(|_| None).collect(),
            blocks: vec![block],
            causes: Causes::new(settings.truth, settings.memory),
            last_reading: None,
        }
    }

    /// The one that the CPU is in.
    #[inline(always)]
    pub fn block<'a>(&self) -> &'a Translated {
        // SAFETY: `forget_blocks` replaces the pointer before it frees the block, and nobody keeps the
        // reference past a note.
        unsafe { self.block.as_ref() }
    }

    /// # Safety
    /// It must come from `Box::leak`, and have no other owner.
    pub unsafe fn keep(&mut self, block: NonNull<Translated>) {
        self.blocks.push(block);
    }

    pub fn forget_blocks(&mut self) {
        self.block = self.blocks[0];
        self.resting.iter_mut().flatten().for_each(|(_, block)| *block = self.blocks[0]);
        // SAFETY: the promise of `keep`'s caller. QEMU runs them no more, so no word names them.
        self.blocks.drain(1..).for_each(|block| drop(unsafe { Box::from_raw(block.as_ptr()) }));
    }

    pub fn switch_to(&mut self, cpu: u32, keeps_block: bool) {
        if cpu != self.cpu {
            let next = self.resting[cpu as usize].take();
            let (pages, block) = next.unwrap_or_else(|| (no_pages(), self.blocks[0]));
            let last = (std::mem::replace(&mut self.pages, pages), self.block);
            self.resting[std::mem::replace(&mut self.cpu, cpu) as usize] = Some(last);
            self.block = if keeps_block { self.block } else { block };
        }
        self.causes.switch_to(cpu);
    }

    pub fn learn(&mut self, vaddr: VirtAddr, paddr: PhysAddr, walk: Option<Walk>) {
        self.pages.distances[place_of(vaddr)] = paddr.0.wrapping_sub(vaddr.0);
        self.pages.walks[place_of(vaddr)] = walk;
        self.causes.witness.iter_mut().for_each(|witness| witness.see_page(vaddr, paddr));
    }

    /// `size` is at least 1, and may reach past the line.
    #[inline(always)]
    pub fn part(&self, access: Access, vaddr: VirtAddr, size: u64) -> Part {
        let line = vaddr.0.wrapping_add(self.pages.distances[place_of(vaddr)]) >> LINE_SHIFT;
        let bytes = u64::MAX >> (LINE_SIZE - size.min(LINE_SIZE)) << (vaddr.0 % LINE_SIZE);
        Part { access, vaddr, line, bytes }
    }

    #[inline(always)]
    pub fn origin_of(&self, part: Part) -> Origin {
        let instruction = self.block().instruction(part.access.index());
        instruction.on_cpu(self.cpu).at_byte(part.vaddr.0 % LINE_SIZE)
    }

    /// A user instruction can touch the kernel's memory, as when an interrupt pushes its frame.
    #[inline(always)]
    pub fn maker_of(&self, vaddr: VirtAddr) -> Maker {
        match self.block().is_user {
            _ if (vaddr.0 as i64) < 0 => Maker::Kernel,
            true => Maker::UserData(vaddr),
            false => Maker::KernelInUserData(vaddr),
        }
    }

    pub fn maker_of_code(&self) -> Maker {
        if self.block().is_user { Maker::UserCode } else { Maker::Kernel }
    }

    /// The nanoseconds that a reading adds to the machine's time, after so many `instructions` in all.
    /// There is always one, which keeps events in order where the tracer between them takes no time.
    pub fn time_for_reading(&mut self, counter: u64, gap: Gap, instructions: u64) -> u64 {
        let last = self.last_reading.replace((counter, instructions)).filter(|_| gap.is_open);
        let unseen = |(then, done): (u64, u64)| {
            counter.saturating_sub(then).saturating_sub(instructions - done)
        };
        (last.map_or(0, unseen) + gap.more).max(1)
    }
}
