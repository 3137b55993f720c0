//! The details of some consecutive records, read where their block has them.

use hmtt_capture::{AccessKind, Details, RecordDetails};
use hmtt_protocol::VirtAddr;

static NONE: Details = Details::EMPTY;

/// A position counts from the first of those records.
#[derive(Clone, Copy)]
pub(crate) struct DetailSlice<'a> {
    block: &'a Details,
    skipped: usize,
}

macro_rules! columns {
    ($($name:ident: $value:ty,)*) => {$(
        #[inline(always)]
        pub fn $name(&self, position: usize) -> Option<$value> {
            *self.block.$name.get(self.skipped + position)?
        }
    )*};
}

impl<'a> DetailSlice<'a> {
    pub fn none() -> Self {
        Self::new(&NONE)
    }

    pub fn new(block: &'a Details) -> Self {
        Self { block, skipped: 0 }
    }

    pub fn skip(self, count: usize) -> Self {
        Self { skipped: self.skipped + count, ..self }
    }

    pub fn block(&self) -> &'a Details {
        self.block
    }

    #[inline]
    pub fn all(&self, position: usize) -> RecordDetails {
        self.block.get(self.skipped + position)
    }

    columns! {
        cpu: u16,
        code: u64,
        instruction: VirtAddr,
        in_kernel: bool,
        byte: u8,
        kind: AccessKind,
        bytes_used: u8,
        stall: u32,
        stored_after: u64,
        sampled_space: u32,
        sampled_thread: u32,
        sampled_address: VirtAddr,
    }

    /// What tells instructions apart, for as long as no mapping changes.
    #[inline(always)]
    pub fn instruction_word(&self, position: usize) -> Option<u64> {
        self.code(position).or_else(|| Some(self.instruction(position)?.0))
    }
}
