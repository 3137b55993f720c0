//! What callbacks need to know of translated code. Their datum is its address.

use hmtt_machine::code::{Calculation, Hint, Plan, Step};
use hmtt_vm_abi::Origin;

use crate::block::Block;
use crate::qemu::Datum;

pub struct Translated {
    pub place: Block,
    pub is_user: bool,
    pub plan: Plan,
}

/// What to do with an address, or a value on the way to one, that no access shows.
pub struct Calculated {
    pub calculation: Calculation,
    pub purpose: Purpose,
    pub by: Origin,
    /// The instruction's, when it was translated.
    pub vaddr: u64,
}

#[derive(Clone, Copy)]
pub enum Purpose {
    Hint(Hint, Step),
    FlushPage,
}

/// Keeps them where they are until QEMU drops its translations.
#[derive(Default)]
#[expect(clippy::vec_box, reason = "their addresses must not change")]
pub struct Blocks {
    translated: Vec<Box<Translated>>,
    calculated: Vec<Box<Calculated>>,
}

fn keep<T>(all: &mut Vec<Box<T>>, new: T) -> Datum {
    all.push(Box::new(new));
    std::ptr::from_ref::<T>(&all[all.len() - 1]) as Datum
}

impl Blocks {
    pub fn keep_block(&mut self, block: Translated) -> Datum {
        keep(&mut self.translated, block)
    }

    pub fn keep_calculation(&mut self, calculated: Calculated) -> Datum {
        keep(&mut self.calculated, calculated)
    }
}

/// An instruction, as the datum of its accesses: its code, and above that its place in its block.
#[derive(Clone, Copy)]
pub struct Accessor(pub Datum);

impl Accessor {
    const INDEX_SHIFT: u32 = 48;

    pub fn new(by: Origin, index: usize) -> Self {
        Self(by.0 as Datum | index << Self::INDEX_SHIFT)
    }

    #[inline(always)]
    pub fn origin(self) -> Origin {
        Origin::instruction(self.0 as u64)
    }

    #[inline(always)]
    pub fn index(self) -> usize {
        self.0 >> Self::INDEX_SHIFT
    }
}
