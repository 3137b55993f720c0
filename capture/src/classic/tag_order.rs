//! Gives the kernel's tags their full numbers, and sorts them.
//!
//! A tag carries its number modulo 64, and a memory controller may serve reads out of order. So
//! tag 5 after tag 7 has either been overtaken, or is number 69 and follows 61 lost tags. The tags
//! after it tell which: in the second case, 6 and 7 come again.

use std::collections::VecDeque;

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::place::{Interval, Place};
use super::tag::{SEQUENCES, unwrap_sequence};

/// A tag is put back past this many others. One that is later still counts as lost.
pub(super) const MAX_OVERTAKERS: u64 = SEQUENCES / 2 - 1;
/// Enough tags for any overtaker's number to come again, even if they are out of order too.
const LOOK_AHEAD: usize = MAX_OVERTAKERS as usize + 9;

/// Where the card saw a tag.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Slot {
    pub place: Place,
    /// How many breaks the trace has before it. A break is where the card lost records.
    pub breaks: u64,
    /// From the first break since the previous slot to the last, if there were any.
    pub recent_breaks: Interval,
}

/// A tag as it is in the trace.
#[derive(Clone, Copy)]
pub(super) struct Arrival {
    pub kind: u64,
    pub sequence: u64,
    pub follows_break: bool,
    pub slot: Slot,
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct KernelTag {
    pub kind: u64,
    /// Its sequence number, counted on past 64.
    pub number: u64,
    /// The kernel read it no earlier than this: where it arrived or, if it was overtaken, where
    /// the last tag before it did that was not.
    pub earliest: Place,
    /// The kernel read it no later than this. Sorting moves the tags and leaves the slots, so the
    /// tenth tag by number has the tenth slot of the trace.
    pub slot: Slot,
}

#[derive(Default)]
pub(super) struct TagOrder {
    /// These have no number yet.
    ahead: VecDeque<Arrival>,
    /// The latest numbered tags, among which an overtaken one may still belong.
    sorted: VecDeque<KernelTag>,
    pub overtaken: u64,
}

impl TagOrder {
    /// Takes the trace's next tag, and may return an earlier one, whose position is final.
    pub fn push(&mut self, arrival: Arrival) -> Option<KernelTag> {
        self.ahead.push_back(arrival);
        if self.ahead.len() > LOOK_AHEAD {
            self.number_next();
        }
        if self.sorted.len() > SEQUENCES as usize { self.sorted.pop_front() } else { None }
    }

    /// Returns the tags that `push` has not.
    pub fn finish(&mut self) -> VecDeque<KernelTag> {
        while !self.ahead.is_empty() {
            self.number_next();
        }
        std::mem::take(&mut self.sorted)
    }

    fn number_next(&mut self) {
        let Some(arrival) = self.ahead.pop_front() else { return };
        let Some(number) = self.number(&arrival) else { return };
        let Arrival { kind, slot, .. } = arrival;
        let mut index = self.sorted.len();
        self.sorted.push_back(KernelTag { kind, number, earliest: slot.place, slot });
        while index > 0 && self.sorted[index - 1].number > number {
            self.sorted[index] =
                KernelTag { slot: self.sorted[index].slot, ..self.sorted[index - 1] };
            index -= 1;
        }
        if index + 1 < self.sorted.len() {
            let before = index.checked_sub(1).map(|before| self.sorted[before].earliest);
            let earliest = before.unwrap_or_default();
            self.sorted[index] = KernelTag { kind, number, earliest, ..self.sorted[index] };
            self.overtaken += 1;
        }
    }

    /// Chooses among the numbers that end in the tag's sequence. The cases, in order:
    ///
    /// 1. It is simply the next tag.
    /// 2. It is a little behind the highest so far, and the following tags agree with that. It was
    ///    overtaken, or if that number is taken, it was read twice and gets none.
    /// 3. It is ahead, after a break. If a following tag would then reuse a number from before the
    ///    break, 64 more tags were lost.
    /// 4. It is ahead, without a break. If its number comes again at once, it was overtaken by too
    ///    many, and gets none.
    fn number(&self, tag: &Arrival) -> Option<u64> {
        // Starting at 64 leaves room for tags that the first one overtook.
        let Some(highest) = self.sorted.back().map(|tag| tag.number) else {
            return Some(SEQUENCES + tag.sequence);
        };
        let ahead = unwrap_sequence(highest, tag.sequence);
        if ahead == highest + 1 && !tag.follows_break {
            return Some(ahead);
        }
        let behind = ahead - SEQUENCES;
        if highest - behind <= MAX_OVERTAKERS && !self.reuses_a_number(highest) {
            match self.kind_of(behind) {
                None if !tag.follows_break || self.resumes_after(highest) => return Some(behind),
                Some(kind) if kind == tag.kind && !tag.follows_break => return None,
                _ => {}
            }
        }
        if tag.follows_break {
            return Some(if self.reuses_a_number(ahead) { ahead + SEQUENCES } else { ahead });
        }
        self.following(ahead).all(|number| number != ahead).then_some(ahead)
    }

    /// The numbers of the coming tags up to the next break, if `highest` is the highest before.
    fn following(&self, mut highest: u64) -> impl Iterator<Item = u64> {
        self.ahead.iter().take_while(|tag| !tag.follows_break).map(move |tag| {
            let number = nearest(highest, tag.sequence);
            highest = highest.max(number);
            number
        })
    }

    fn reuses_a_number(&self, highest: u64) -> bool {
        self.following(highest).any(|number| self.kind_of(number).is_some())
    }

    /// Whether the coming tags go on from `highest`. Where breaks are frequent, a tag can fall on
    /// the number of a lost one by chance, and the next break hides that the numbers come again.
    fn resumes_after(&self, highest: u64) -> bool {
        let mut numbers = self.ahead.iter().map(|tag| nearest(highest, tag.sequence));
        self.following(highest).any(|number| number > highest)
            || numbers.find(|&number| number > highest) == Some(highest + 1)
    }

    fn kind_of(&self, number: u64) -> Option<u64> {
        let found = self.sorted.iter().rev().find(|tag| tag.number <= number)?;
        (found.number == number).then_some(found.kind)
    }
}

/// The number closest to `highest` that ends in `sequence`.
fn nearest(highest: u64, sequence: u64) -> u64 {
    unwrap_sequence(highest - MAX_OVERTAKERS - 1, sequence)
}
