//! What is known of each frame, in an open hash table whose slots can be prefetched.

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::change::Owner;
use crate::huge::{HugeVec, in_huge_pages, prefetch};

const FREE: u64 = u64::MAX;
const MIN_SLOTS: usize = 1 << 10;

#[derive(Clone, Copy, Serialize, Deserialize)]
#[repr(align(32))]
pub(super) struct Slot {
    frame: u64,
    /// The owner, if there is just one and it is certain.
    pub lone: Option<Owner>,
    /// The tick until which the frame counts as reused.
    pub reused_until: u32,
    pub has_detail: bool,
}

impl Slot {
    pub const EMPTY: Self = Self { frame: FREE, lone: None, reused_until: 0, has_detail: false };

    pub fn is_idle(&self, tick: u32) -> bool {
        self.lone.is_none() && !self.has_detail && self.reused_until <= tick
    }
}

pub(super) struct Table {
    slots: HugeVec<Slot>,
    len: usize,
}

impl Default for Table {
    fn default() -> Self {
        Self::from_slots(&[])
    }
}

impl Table {
    /// Leaves room for a quarter more, so that rebuilding stays rare.
    fn from_slots(used: &[Slot]) -> Self {
        let size = (used.len() * 15 / 8 + 2).next_power_of_two().max(MIN_SLOTS);
        let mut table = Self { slots: in_huge_pages(Slot::EMPTY, size), len: used.len() };
        for slot in used {
            let index = table.find(slot.frame);
            table.slots[index] = *slot;
        }
        table
    }

    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    fn home(&self, frame: u64) -> usize {
        (frame.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - self.slots.len().trailing_zeros()))
            as usize
    }

    /// The frame's slot, or the free one where it would go.
    #[inline]
    fn find(&self, frame: u64) -> usize {
        let mut index = self.home(frame);
        while self.slots[index].frame != frame && self.slots[index].frame != FREE {
            index = (index + 1) & (self.slots.len() - 1);
        }
        index
    }

    /// Two lines, as a search often goes on into the second.
    #[inline]
    pub fn prefetch(&self, frame: u64) {
        let home = self.slots.as_ptr().wrapping_add(self.home(frame));
        prefetch(home);
        prefetch(home.wrapping_add(2));
    }

    /// An empty slot for a frame that is not there.
    #[inline]
    pub fn get(&self, frame: u64) -> Slot {
        self.slots[self.find(frame)]
    }

    /// Slots that are idle at `tick` may go to make room.
    #[inline]
    pub fn entry(&mut self, frame: u64, tick: u32) -> &mut Slot {
        let mut index = self.find(frame);
        if self.slots[index].frame == FREE {
            if self.len * 3 >= self.slots.len() * 2 {
                self.rebuild(tick);
                index = self.find(frame);
            }
            self.slots[index].frame = frame;
            self.len += 1;
        }
        &mut self.slots[index]
    }

    #[cold]
    fn rebuild(&mut self, tick: u32) {
        self.slots.retain(|slot| !slot.is_idle(tick));
        *self = Self::from_slots(&self.slots);
    }

    /// Closes the gap by moving later slots back, so that no search passes over the dead.
    pub fn remove(&mut self, frame: u64) {
        let (mut gap, mask) = (self.find(frame), self.slots.len() - 1);
        self.len -= usize::from(self.slots[gap].frame != FREE);
        let mut next = (gap + 1) & mask;
        while self.slots[gap].frame != FREE && self.slots[next].frame != FREE {
            let home = self.home(self.slots[next].frame);
            if next.wrapping_sub(home) & mask >= next.wrapping_sub(gap) & mask {
                self.slots[gap] = self.slots[next];
                gap = next;
            }
            next = (next + 1) & mask;
        }
        self.slots[gap] = Slot::EMPTY;
    }
}

impl Serialize for Table {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let used: Vec<&Slot> = self.slots.iter().filter(|slot| slot.frame != FREE).collect();
        used.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Table {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Vec::deserialize(deserializer).map(|used: Vec<Slot>| Self::from_slots(&used))
    }
}
