//! What the tap tells the card: a word for each block and access, and notes for all that is rarer.

use std::ops::Range;
use std::ptr::NonNull;

use hmtt_machine::Line;
use hmtt_machine::code::Hint;
use hmtt_machine::system::Walk;
use hmtt_protocol::{Frame, Op, PAGE_SHIFT, PhysAddr, VirtAddr};
use hmtt_vm_abi::{KernelLayout, Message};
use iced_x86::Instruction;

use crate::block::Translated;
use crate::ram::Ram;

/// Both sides remember so many pages for each CPU, in the same places.
pub const PAGES: usize = 1 << 12;

#[inline(always)]
pub fn place_of(vaddr: VirtAddr) -> usize {
    (vaddr.0 >> PAGE_SHIFT) as usize % PAGES
}

#[derive(Default)]
pub struct Chunk {
    pub words: Vec<Word>,
    /// One for each [`Word::NOTE`].
    pub notes: Vec<Note>,
}

/// Its two lowest bits tell what it is, and its upper 48 hold an address.
#[derive(Clone, Copy)]
pub struct Word(pub u64);

pub enum Entry {
    Access(Access),
    Block(NonNull<Translated>),
    Fence,
    Note,
}

impl Word {
    const BLOCK: u64 = 1;
    pub const FENCE: Self = Self(2);
    pub const NOTE: Self = Self(3);
    const ADDRESS_SHIFT: u32 = 16;
    const IN_PROGRAM: u64 = 1 << 12;

    pub fn of_block(block: NonNull<Translated>, instructions: usize, is_user: bool) -> Self {
        let address = (block.as_ptr().expose_provenance() as u64) << Self::ADDRESS_SHIFT;
        let place = if is_user { Self::IN_PROGRAM } else { 0 };
        Self(address | place | Self::of_unseen_block(instructions).0)
    }

    /// For a block that only takes the guest's time.
    pub fn of_unseen_block(instructions: usize) -> Self {
        Self((instructions as u64) << 2 | Self::BLOCK)
    }

    /// Of a block. QEMU puts at most 512 into one.
    #[inline(always)]
    pub fn instructions(self) -> u64 {
        (self.0 % Self::IN_PROGRAM) >> 2
    }

    pub fn is_user(self) -> bool {
        self.0 & Self::IN_PROGRAM != 0
    }

    #[inline(always)]
    pub fn entry(self) -> Entry {
        if self.0 & 3 == 0 {
            return Entry::Access(Access(self.0));
        }
        let block = std::ptr::with_exposed_provenance_mut((self.0 >> Self::ADDRESS_SHIFT) as usize);
        match NonNull::new(block) {
            Some(block) => Entry::Block(block),
            None if self.0 == Self::FENCE.0 => Entry::Fence,
            None => Entry::Note,
        }
    }
}

/// A load or a store, as a [`Word`]. It is put together from parts that are known at different times.
#[derive(Clone, Copy)]
pub struct Access(pub u64);

impl Access {
    const WRITE: u64 = 1 << 2;
    const SIZE_SHIFT: u32 = 3;
    /// By the three bits from there on. QEMU's own accesses have at most 16 bytes.
    const SIZES: [u8; 8] = [1, 2, 4, 8, 16, 24, 32, 0];
    /// If it is a store: it bypasses the caches, or begins to fill a whole line.
    pub const SPECIAL: Self = Self(1 << 6);
    const INDEX_SHIFT: u32 = 7;

    /// `index` is the instruction's place in its block.
    pub fn by(index: usize) -> Self {
        Self((index as u64) << Self::INDEX_SHIFT)
    }

    pub fn of_kind(size_shift: u32, is_write: bool) -> Self {
        Self(
            u64::from(size_shift.min(4)) << Self::SIZE_SHIFT
                | if is_write { Self::WRITE } else { 0 },
        )
    }

    #[inline(always)]
    pub fn and(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    #[inline(always)]
    pub fn at(self, vaddr: VirtAddr) -> Word {
        Word(self.0 | vaddr.0 << Word::ADDRESS_SHIFT)
    }

    #[inline(always)]
    pub fn vaddr(self) -> VirtAddr {
        VirtAddr((self.0 as i64 >> Word::ADDRESS_SHIFT) as u64)
    }

    #[inline(always)]
    pub fn size(self) -> u64 {
        Self::SIZES[(self.0 >> Self::SIZE_SHIFT) as usize % 8].into()
    }

    /// Both as one, if `next` goes on where this ends. QEMU moves a vector in pieces of 8 or 16 bytes.
    #[inline(always)]
    pub fn joined_with(self, next: Self) -> Option<Word> {
        let (size, more) = (self.size(), next.size());
        let differences = self.0.wrapping_add(size << Word::ADDRESS_SHIFT) ^ next.0;
        let fits = differences & !(7 << Self::SIZE_SHIFT) == 0 && size.min(more) >= 8;
        (fits && size + more <= 32).then_some(Word(self.0 + ((more / 8) << Self::SIZE_SHIFT)))
    }

    #[inline(always)]
    pub fn is_write(self) -> bool {
        self.0 & Self::WRITE != 0
    }

    #[inline(always)]
    pub fn is_special_store(self) -> bool {
        !self.0 & (Self::WRITE | Self::SPECIAL.0) == 0
    }

    #[inline(always)]
    pub fn index(self) -> usize {
        usize::from(self.0 as u16 >> Self::INDEX_SHIFT)
    }
}

pub enum Note {
    /// The card keeps it until `ForgetBlocks`, and words hold its address.
    Translated(NewBlock),
    ForgetBlocks,
    /// Comes before the page's accesses. Only programs' pages have a walk, and only if there is a TLB.
    Page {
        vaddr: VirtAddr,
        paddr: PhysAddr,
        walk: Option<Walk>,
    },
    /// Where the truth is to be found.
    Kernel(Ram, Box<KernelLayout>),
    /// The CPU may run another process from now on.
    ProcessMayChange,
    Deed(Deed),
    Machine(Happening),
}

/// What the CPU is about to do, as far as the truth depends on it. Numbers are addresses in the kernel.
pub enum Deed {
    Clears(Frame),
    GivesPage {
        page: u64,
        area: u64,
        vaddr: VirtAddr,
    },
    StartsTask(u64),
    /// By `exit` or `exec`.
    LeavesSpace,
    EndsSpace(u64),
    /// It has just returned from that. `calls` are the places of the return addresses in their pages.
    Allocates {
        start: VirtAddr,
        size: u64,
        calls: Vec<u16>,
    },
    Frees(VirtAddr),
    /// Whether the CPU's thread is within a call of its allocator from now on.
    InAllocator(bool),
}

pub struct NewBlock {
    /// From `Box::leak`.
    pub block: NonNull<Translated>,
    pub code: Vec<Instruction>,
}

// SAFETY: the tap never looks at the block again, so the card has it to itself.
unsafe impl Send for NewBlock {}

/// What a reading of the clock says of the time since the last.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gap {
    /// All of it counts that the card has not seen as instructions.
    pub is_open: bool,
    /// In nanoseconds, besides that.
    pub more: u64,
}

/// What each kind of machine takes in its own way.
pub enum Happening {
    /// This CPU runs from now on. If it `was_misnamed`, it is the one that has been running.
    Turn {
        cpu: u32,
        was_misnamed: bool,
    },
    Halt,
    PageTableLoaded,
    /// `None` for all pages.
    FlushTlb(Option<VirtAddr>),
    /// Its page is known.
    Hint(Hint, Access),
    /// Of the time-stamp counter.
    Reading {
        counter: u64,
        gap: Gap,
    },
    /// Bus time starts with the `is_first` one.
    Marker {
        paddr: PhysAddr,
        is_first: bool,
    },
    Transfers(Vec<(Op, Range<u64>)>),
    /// What came before the program must not show in its trace, so no line is dirty.
    Clean,
    /// Hidden work has taken over a page. The dirty lines of its last owner would seem to be the next one's.
    Overwritten(Range<Line>),
    /// The caches have missed some of the run.
    Empty,
    /// Whether accesses are recorded from now on.
    Recording(bool),
    Tell(Message, u64),
    /// Whoever follows the capture should get what has gathered.
    Flush,
    End,
}
