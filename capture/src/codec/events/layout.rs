//! What the encoder and the decoder agree on. `docs/formats.md` describes it.

use hmtt_protocol::Nanos;
use hmtt_protocol::event::{Allocator, LockKind, Origin};

/// The low bits of an event's form.
pub(super) mod kind {
    /// Stored whole.
    pub const OTHER: u8 = 0;
    /// These two have a number for each allocator.
    pub const ALLOC: u8 = 1;
    pub const FREE: u8 = 4;
    pub const MAP: u8 = 7;
    pub const UNMAP: u8 = 8;
    pub const LOCK: u8 = 9;
    pub const UNLOCK: u8 = 10;
    pub const FUNCTION_ENTER: u8 = 11;
    pub const FUNCTION_EXIT: u8 = 12;
    pub const SWITCH: u8 = 13;
    pub const BITS: u32 = 5;
}

/// The bytes of the address's step, by the high bits of the form.
pub(super) const STEP_BYTES: [usize; 8] = [0, 1, 2, 3, 4, 5, 6, 8];

/// The low bits of an event's byte in `threads` are its slot. The others say what is in `heads`.
pub(super) const SLOTS: usize = 32;
pub(super) const HAS_NEW_THREAD: u8 = 1 << 5;
pub(super) const HAS_SPAN: u8 = 1 << 6;
pub(super) const HAS_MARK: u8 = 1 << 7;

/// Each in the order of its variants.
pub(super) const ALLOCATORS: [Allocator; 3] = [Allocator::Heap, Allocator::Mmap, Allocator::Pool];
pub(super) const ORIGINS: [Origin; 3] = [Origin::Fresh, Origin::Existing, Origin::File];
pub(super) const LOCK_KINDS: [LockKind; 5] =
    [LockKind::Mutex, LockKind::Read, LockKind::Write, LockKind::Spin, LockKind::Condition];

#[derive(Default)]
pub(super) struct Columns<T> {
    pub times: T,
    pub forms: T,
    pub threads: T,
    pub addresses: T,
    pub fields: T,
    pub heads: T,
    pub others: T,
}

impl<T> Columns<T> {
    pub fn in_order(&mut self) -> [&mut T; 7] {
        let Self { times, forms, threads, addresses, fields, heads, others } = self;
        [times, forms, threads, addresses, fields, heads, others]
    }
}

/// The last values of one thread, from which its next ones are counted.
#[derive(Clone, Copy, Default)]
pub(super) struct Slot {
    pub pid: u32,
    pub tid: u32,
    pub address: u64,
    pub frame: u64,
    pub sequence: u64,
}

/// All zeros at the start of a block.
#[derive(Default)]
pub(super) struct Recent {
    pub time: Nanos,
    pub slots: [Slot; SLOTS],
}
