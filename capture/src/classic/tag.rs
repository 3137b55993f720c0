//! Tags: reads in a reserved window, by which the patched kernel and programs mark the trace.

use hmtt_protocol::{BusRecord, LINE_SHIFT, Op, PhysAddr};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::Layout;
use super::spool::Spool;
use crate::Result;

pub(super) const WINDOW_SIZE: u64 = 64 << 20;
pub(super) const SEQUENCES: u64 = 64;
const SEQUENCE_STEP: u64 = 1 << 20;
const KIND_STEP: u64 = 4096;
const HALF_STEP: u64 = 2048;

pub(super) const PAGE_SET: u64 = 0;
pub(super) const PAGE_FREED: u64 = 1;
pub(super) const DUMP: u64 = 2;
pub(super) const END: u64 = 3;
pub(super) const TABLE_SET: u64 = 5;
pub(super) const TABLE_FREED: u64 = 6;

#[derive(Clone, Copy)]
pub(super) enum Tag {
    Kernel {
        kind: u64,
        sequence: u64,
    },
    /// The kernel reads each tag twice.
    SecondHalf,
    User(u64),
}

impl Tag {
    pub fn of(record: BusRecord, layout: &Layout) -> Option<Self> {
        let within = |base: PhysAddr| {
            let offset = record.address().0.wrapping_sub(base.0);
            (offset < WINDOW_SIZE && record.op() == Op::Read).then_some(offset)
        };
        let Some(offset) = within(layout.kernel_tags) else {
            return within(layout.user_tags).map(|offset| Self::User(offset >> LINE_SHIFT));
        };
        let (sequence, kind) = (offset / SEQUENCE_STEP, offset % SEQUENCE_STEP / KIND_STEP);
        match offset % KIND_STEP {
            0 => Some(Self::Kernel { kind, sequence }),
            HALF_STEP => Some(Self::SecondHalf),
            _ => None,
        }
    }
}

pub(super) fn kernel_address(layout: &Layout, kind: u64, number: u64) -> PhysAddr {
    PhysAddr(layout.kernel_tags.0 + number % SEQUENCES * SEQUENCE_STEP + kind * KIND_STEP)
}

/// The next number after `previous` that ends in `sequence`.
pub(super) fn unwrap_sequence(previous: u64, sequence: u64) -> u64 {
    previous + 1 + sequence.wrapping_sub(previous + 1) % SEQUENCES
}

/// A point between two accesses.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Place {
    /// How many accesses precede it.
    pub access: u64,
    pub cycle: u64,
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct KernelTag {
    pub kind: u64,
    /// Its sequence number, counted on past 64.
    pub number: u64,
    pub place: Place,
    /// Where tags that are missing before it can have been: from the first break in the trace
    /// since the previous tag to the last, or without a break, anywhere between the two tags.
    pub missing: [Place; 2],
    /// How many breaks the trace has before it.
    pub breaks: u64,
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct UserTag {
    pub value: u64,
    pub place: Place,
}

/// A trace's tags, in order.
pub(super) struct Tags {
    pub kernel: Spool<KernelTag>,
    pub user: Spool<UserTag>,
    previous: Option<KernelTag>,
    breaks: u64,
    recent_breaks: Option<[Place; 2]>,
    /// Whether sequence numbers have been seen to advance.
    numbered: bool,
    has_dump: bool,
    unknown: usize,
}

impl Tags {
    pub fn new() -> Result<Self> {
        Ok(Self {
            kernel: Spool::new()?,
            user: Spool::new()?,
            previous: None,
            breaks: 0,
            recent_breaks: None,
            numbered: false,
            has_dump: false,
            unknown: 0,
        })
    }

    /// Under a wrong layout, a program's own reads can fall in the window and look like tags.
    pub fn are_plausible(&self) -> bool {
        self.kernel.len() > if self.has_dump { self.unknown / 8 } else { self.unknown }
    }

    /// Notes that records are missing here.
    pub fn break_at(&mut self, place: Place) {
        self.breaks += 1;
        self.recent_breaks.get_or_insert([place; 2])[1] = place;
    }

    pub fn push(&mut self, tag: Tag, place: Place) -> Result<()> {
        match tag {
            Tag::User(value) => self.user.push(UserTag { value, place }),
            Tag::SecondHalf => Ok(()),
            Tag::Kernel { kind: kind @ (PAGE_SET..=END | TABLE_SET | TABLE_FREED), sequence } => {
                self.push_kernel(kind, sequence, place)
            }
            Tag::Kernel { .. } => {
                self.unknown += 1;
                Ok(())
            }
        }
    }

    fn push_kernel(&mut self, kind: u64, sequence: u64, place: Place) -> Result<()> {
        let previous = self.previous;
        let number = match previous {
            None => sequence,
            Some(previous) if previous.kind == END => return Ok(()),
            Some(previous) if !self.numbered && self.first_sequence()? == sequence => {
                previous.number + 1
            }
            Some(previous) => {
                let number = unwrap_sequence(previous.number, sequence);
                let repeats = number == previous.number + SEQUENCES && kind == previous.kind;
                if repeats && self.recent_breaks.is_none() {
                    return Ok(());
                }
                self.numbered = true;
                number
            }
        };
        let since = self.previous.map_or(Place::default(), |previous| previous.place);
        let missing = self.recent_breaks.take().unwrap_or([since, place]);
        let tag = KernelTag { kind, number, place, missing, breaks: self.breaks };
        self.has_dump |= kind == DUMP;
        self.previous = Some(tag);
        self.kernel.push(tag)
    }

    fn first_sequence(&mut self) -> Result<u64> {
        Ok(self.kernel.get(0)?.map_or(0, |first| first.number))
    }
}
