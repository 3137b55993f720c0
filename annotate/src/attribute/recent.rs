//! Verdicts that do not fit the [`FrameCache`](super::frame_cache::FrameCache), because they have
//! candidates or hold only for some lines. They are kept until the batch ends, as nothing changes
//! before that.

use std::ops::Range;

use hmtt_protocol::{BusRecord, Frame, VirtAddr};

use crate::lines::{Line, Lines};
use crate::names::OwnerId;

const SLOTS: usize = 64;

#[derive(Clone)]
pub(super) struct RecentVerdict {
    pub owner: OwnerId,
    pub page: VirtAddr,
    /// Where the batch's list has them.
    pub candidates: Range<usize>,
    pub lines: Lines,
}

#[derive(Clone, Default)]
struct Slot {
    batch: u64,
    frame: Frame,
    /// For reads and for writes.
    verdicts: [Option<RecentVerdict>; 2],
}

pub(super) struct RecentVerdicts {
    slots: Vec<Slot>,
    batch: u64,
}

impl RecentVerdicts {
    pub fn new() -> Self {
        Self { slots: vec![Slot::default(); SLOTS], batch: 0 }
    }

    #[inline]
    pub fn begin_batch(&mut self) {
        self.batch += 1;
    }

    /// The place for the verdict on this record. It is empty unless the one there holds for it.
    #[inline]
    pub fn place_of(&mut self, record: &BusRecord) -> &mut Option<RecentVerdict> {
        let (batch, frame) = (self.batch, record.address().frame());
        let slot = &mut self.slots[frame.0 as usize % SLOTS];
        if (slot.batch, slot.frame) != (batch, frame) {
            *slot = Slot { batch, frame, verdicts: [None, None] };
        }
        let place = &mut slot.verdicts[record.op() as usize];
        place.take_if(|verdict| !verdict.lines.contains(Line::at(record.word)));
        place
    }

    /// It follows [`place_of`](Self::place_of) for the same record.
    pub fn forget(&mut self, record: &BusRecord) {
        self.slots[record.address().frame().0 as usize % SLOTS].verdicts[record.op() as usize] =
            None;
    }

    /// The record has cleaned its line, so a later access to it needs a verdict of its own. It follows
    /// [`place_of`](Self::place_of) for the same record.
    #[inline]
    pub fn clean(&mut self, record: &BusRecord) {
        let slot = &mut self.slots[record.address().frame().0 as usize % SLOTS];
        for verdict in slot.verdicts.iter_mut().flatten() {
            verdict.lines = verdict.lines.without(Line::at(record.word).into());
        }
    }
}
