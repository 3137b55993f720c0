//! Collects a trace's tags.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::place::{Interval, Place};
use super::spool::Spool;
use super::tag::{DUMP, END, PAGE_SET, SEQUENCES, TABLE_FREED, TABLE_SET, Tag};
use super::tag_order::{Arrival, KernelTag, Slot, TagOrder};
use crate::error::Result;

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct UserTag {
    pub value: u64,
    pub place: Place,
}

/// Complete only after `finish`.
pub(super) struct TagList {
    /// By number, up to the end tag.
    pub kernel: Spool<KernelTag>,
    pub user: Spool<UserTag>,
    order: TagOrder,
    breaks: u64,
    recent_breaks: Option<Interval>,
    numbering: Numbering,
    has_dump: bool,
    has_end: bool,
    unknown: usize,
}

/// A kernel may give all its tags the same sequence number.
enum Numbering {
    Unseen,
    Constant { sequence: u64, count: u64 },
    Advancing,
}

impl TagList {
    pub fn new() -> Result<Self> {
        Ok(Self {
            kernel: Spool::new()?,
            user: Spool::new()?,
            order: TagOrder::default(),
            breaks: 0,
            recent_breaks: None,
            numbering: Numbering::Unseen,
            has_dump: false,
            has_end: false,
            unknown: 0,
        })
    }

    /// Under a wrong layout, a program's own reads can fall in the window and look like tags.
    pub fn is_plausible(&self) -> bool {
        self.kernel.len() > if self.has_dump { self.unknown / 8 } else { self.unknown }
    }

    /// How many of the kernel's tags came after a later one.
    pub fn overtaken(&self) -> u64 {
        self.order.overtaken
    }

    /// Notes that records are missing here.
    pub fn break_at(&mut self, place: Place) {
        self.breaks += 1;
        self.recent_breaks.get_or_insert(Interval::at(place)).latest = place;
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

    pub fn finish(&mut self) -> Result<()> {
        self.order.finish().into_iter().try_for_each(|tag| self.keep(tag))
    }

    fn push_kernel(&mut self, kind: u64, sequence: u64, place: Place) -> Result<()> {
        if self.has_end {
            return Ok(());
        }
        let sequence = self.advancing(sequence);
        let recent = self.recent_breaks.take();
        let slot = Slot { place, breaks: self.breaks, recent_breaks: recent.unwrap_or_default() };
        let arrival = Arrival { kind, sequence, follows_break: recent.is_some(), slot };
        self.order.push(arrival).map_or(Ok(()), |tag| self.keep(tag))
    }

    /// Counts the tags in place of their sequence numbers, for as long as those stand still.
    fn advancing(&mut self, seen: u64) -> u64 {
        match &mut self.numbering {
            Numbering::Unseen => self.numbering = Numbering::Constant { sequence: seen, count: 0 },
            Numbering::Constant { sequence, count } if *sequence == seen => {
                *count += 1;
                return (seen + *count) % SEQUENCES;
            }
            _ => self.numbering = Numbering::Advancing,
        }
        seen
    }

    fn keep(&mut self, tag: KernelTag) -> Result<()> {
        if self.has_end {
            return Ok(());
        }
        self.has_dump |= tag.kind == DUMP;
        self.has_end = tag.kind == END;
        self.kernel.push(tag)
    }
}
