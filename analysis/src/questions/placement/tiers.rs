//! Plays the placement policies, page by page.

use super::Costs;
use crate::questions::prelude::*;

/// Heat halves each time the fast tier could have been filled with hot pages this often.
const FILLS_PER_EPOCH: u64 = 4;
/// A hot slow page looks for a victim once in this many accesses, among this many fast pages.
const TRY_EVERY: u32 = 16;
const VICTIMS_TRIED: usize = 4;

#[derive(Clone, Copy, Default)]
pub(super) struct Page {
    /// Reads and writes, in all the frame's lives.
    counts: [u64; 2],
    /// One bit for each owner number modulo 64.
    owners: u64,
    /// Writes that reached the slow tier under first touch, and under migration.
    wear: [u64; 2],
    heat: u32,
    epoch: u32,
    /// Its place in `Tiers::residents`, plus one, while migration has it in the fast tier.
    seat: u32,
    mappings: u32,
    first_touch_fast: bool,
    state: State,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum State {
    #[default]
    Untouched,
    Placed,
    /// Its last mapping is gone. Late write-backs do not place it again.
    Released,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Outcome {
    /// Reads and writes that the slow tier served.
    pub slow: [u64; 2],
    pub moves: u64,
    pub demotions: u64,
    /// The most writes to one page of the slow tier.
    pub worst_wear: Option<u64>,
}

#[derive(Default)]
pub(super) struct Tiers {
    pub pages: FrameTable<Page>,
    capacity: u64,
    threshold: u32,
    first_touch: Outcome,
    first_touch_used: u64,
    migration: Outcome,
    residents: Vec<Frame>,
    hand: usize,
    epoch: u32,
    accesses_in_epoch: u64,
}

impl Page {
    #[inline]
    fn cool(&mut self, epoch: u32) {
        self.heat = self.heat.checked_shr(epoch.wrapping_sub(self.epoch)).unwrap_or(0);
        self.epoch = epoch;
    }
}

impl Tiers {
    pub fn new(capacity: u64, threshold: u32) -> Self {
        Self { capacity, threshold, ..Self::default() }
    }

    pub fn map(&mut self, frame: Frame) {
        self.pages.entry(frame).mappings += 1;
    }

    pub fn unmap(&mut self, frame: Frame) {
        let page = self.pages.entry(frame);
        page.mappings = page.mappings.saturating_sub(1);
        if page.mappings > 0 || page.state != State::Placed {
            return;
        }
        page.state = State::Released;
        self.first_touch_used -= u64::from(page.first_touch_fast);
        if let Some(seat) = page.seat.checked_sub(1) {
            self.residents.swap_remove(seat as usize);
            if let Some(&moved) = self.residents.get(seat as usize) {
                self.pages.entry(moved).seat = seat + 1;
            }
        }
    }

    /// Returns how many times the page was new to the burst's owner.
    #[inline]
    pub fn burst(&mut self, burst: &Burst) -> u64 {
        let Common { frame, owner, .. } = burst.common;
        let (page, count) = (self.pages.entry(frame), burst.touches.len() as u32);
        page.cool(self.epoch);
        let stays = page.state == State::Placed
            && (page.seat != 0 || page.heat.saturating_add(count) < self.threshold);
        if stays && self.accesses_in_epoch + u64::from(count) < self.epoch_length() {
            return self.access(frame, owner, burst.counts());
        }
        let counts = |touch: &Touch| [!touch.is_write(), touch.is_write()].map(u64::from);
        burst.touches.iter().map(|touch| self.access(frame, owner, counts(touch))).sum()
    }

    #[inline]
    fn epoch_length(&self) -> u64 {
        self.capacity.saturating_mul(FILLS_PER_EPOCH * u64::from(self.threshold))
    }

    /// Takes one access, or several that neither move the page nor end the epoch.
    #[inline(always)]
    fn access(&mut self, frame: Frame, owner: Owner, counts @ [reads, writes]: [u64; 2]) -> u64 {
        let page = self.pages.entry(frame);
        if page.state != State::Placed
            && (page.state == State::Untouched || reads > 0 || page.mappings > 0)
        {
            (page.state, page.owners, page.heat, page.seat) = (State::Placed, 0, 0, 0);
            page.first_touch_fast = self.first_touch_used < self.capacity;
            self.first_touch_used += u64::from(page.first_touch_fast);
            if (self.residents.len() as u64) < self.capacity {
                self.residents.push(frame);
                page.seat = self.residents.len() as u32;
            }
        }
        let slow = [!page.first_touch_fast, page.seat == 0];
        for (kind, count) in counts.into_iter().enumerate() {
            page.counts[kind] += count;
            self.first_touch.slow[kind] += count * u64::from(slow[0]);
            self.migration.slow[kind] += count * u64::from(slow[1]);
        }
        page.wear[0] += writes * u64::from(slow[0]);
        page.wear[1] += writes * u64::from(slow[1]);
        let bit = 1 << (owner.0 % u64::BITS);
        let new_to_owner = page.owners & bit == 0;
        page.owners |= bit;

        page.cool(self.epoch);
        page.heat = page.heat.saturating_add((reads + writes) as u32);
        let heat = page.heat;
        let due =
            (heat >= self.threshold) & heat.wrapping_sub(self.threshold).is_multiple_of(TRY_EVERY);
        if due & slow[1] && page.state == State::Placed {
            self.promote(frame, heat);
        }
        self.accesses_in_epoch += reads + writes;
        if self.accesses_in_epoch >= self.epoch_length() {
            (self.epoch, self.accesses_in_epoch) = (self.epoch.wrapping_add(1), 0);
        }
        u64::from(new_to_owner)
    }

    /// Takes a free seat, or that of a page with less than half the heat.
    #[inline(never)]
    fn promote(&mut self, frame: Frame, heat: u32) {
        let seat = if (self.residents.len() as u64) < self.capacity {
            self.residents.push(frame);
            self.residents.len() - 1
        } else {
            let Some(seat) = (0..VICTIMS_TRIED).find_map(|_| self.demote_if_below(heat / 2)) else {
                return;
            };
            self.residents[seat] = frame;
            seat
        };
        self.pages.entry(frame).seat = seat as u32 + 1;
        self.migration.moves += 1;
    }

    fn demote_if_below(&mut self, heat: u32) -> Option<usize> {
        self.hand = (self.hand + 1) % self.residents.len();
        let victim = self.pages.entry(self.residents[self.hand]);
        victim.cool(self.epoch);
        (victim.heat < heat).then(|| {
            victim.seat = 0;
            victim.wear[1] += PAGE_SIZE / LINE_SIZE;
            self.migration.moves += 1;
            self.migration.demotions += 1;
            self.hand
        })
    }

    fn touched(&self) -> impl Iterator<Item = &Page> {
        self.pages.iter().map(|(_, page)| page).filter(|page| page.state != State::Untouched)
    }

    /// In pages.
    pub fn footprint(&self) -> u64 {
        self.touched().count() as u64
    }

    pub fn first_touch(&self) -> Outcome {
        Outcome { worst_wear: self.touched().map(|page| page.wear[0]).max(), ..self.first_touch }
    }

    pub fn migration(&self) -> Outcome {
        Outcome { worst_wear: self.touched().map(|page| page.wear[1]).max(), ..self.migration }
    }

    /// The best placement of frames that never changes, chosen with hindsight.
    pub fn hottest_first(&self, capacity: u64, costs: &Costs) -> Outcome {
        let mut pages: Vec<[u64; 2]> = self.touched().map(|page| page.counts).collect();
        let fast = pages.len().min(capacity as usize);
        if (1..pages.len()).contains(&fast) {
            pages
                .select_nth_unstable_by(fast, |a, b| costs.saving(*b).total_cmp(&costs.saving(*a)));
        }
        let slow = || pages[fast..].iter();
        Outcome {
            slow: [0, 1].map(|kind| slow().map(|counts| counts[kind]).sum()),
            worst_wear: Some(slow().map(|counts| counts[1]).max().unwrap_or(0)),
            ..Outcome::default()
        }
    }
}
