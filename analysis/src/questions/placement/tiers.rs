//! Plays the placement policies, page by page.

use super::costs::Costs;
use super::footprints::Claim;
use crate::questions::prelude::*;

/// Heat halves each time the fast tier could have been filled with hot pages this often.
const FILLS_PER_EPOCH: u64 = 4;
/// A hot slow page looks for a victim once in this many accesses, among this many fast pages.
const TRY_EVERY: u32 = 16;
const VICTIMS_TRIED: usize = 4;

#[derive(Clone, Copy, Default)]
struct Page {
    /// The selected reads and writes, in all the frame's lives.
    counts: [u64; 2],
    weights: [u64; 2],
    claim: Claim,
    /// Selected writes that reached the slow tier under first touch, and under migration.
    wear: [u64; 2],
    heat: u32,
    epoch: u32,
    /// Its place in `Tiers::residents`, plus one, while migration has it in the fast tier.
    seat: u32,
    first_touch_fast: bool,
    state: State,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum State {
    /// The next access places it.
    #[default]
    Unplaced,
    Placed,
    /// Its last mapping is gone. Late write-backs do not place it again.
    Released,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Outcome {
    /// Selected reads and writes that the slow tier served.
    pub slow: [u64; 2],
    pub slow_weights: [u64; 2],
    pub moves: u64,
    pub demotions: u64,
    /// The most writes to one page of the slow tier.
    pub worst_wear: Option<u64>,
}

#[derive(Default)]
pub(super) struct Tiers {
    pages: FrameTable<Page>,
    capacity: u64,
    threshold: u32,
    first_touch: Outcome,
    first_touch_used: u64,
    /// How many pages are in use, and the most that ever were at once.
    placed: u64,
    peak: u64,
    migration: Outcome,
    residents: Vec<Frame>,
    hand: usize,
    epoch: u32,
    epoch_length: u64,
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
        let epoch_length = capacity.saturating_mul(FILLS_PER_EPOCH * u64::from(threshold));
        Self { capacity, threshold, epoch_length, ..Self::default() }
    }

    #[inline(always)]
    pub fn prefetch(&self, frame: Frame) {
        self.pages.prefetch(frame);
    }

    pub fn map(&mut self, frame: Frame) {
        if let Some(page) = self.pages.get_mut(frame).filter(|it| it.state == State::Released) {
            page.state = State::Unplaced;
        }
    }

    pub fn release(&mut self, frame: Frame) {
        let Some(page) = self.pages.get_mut(frame).filter(|it| it.state == State::Placed) else {
            return;
        };
        page.state = State::Released;
        self.placed -= 1;
        self.first_touch_used -= u64::from(page.first_touch_fast);
        if let Some(seat) = page.seat.checked_sub(1) {
            self.residents.swap_remove(seat as usize);
            if let Some(&moved) = self.residents.get(seat as usize) {
                self.pages.entry(moved).seat = seat + 1;
            }
        }
    }

    /// Returns the claim to the page in its present life.
    #[inline(always)]
    pub fn access(&mut self, access: Cursor, weight: u64) -> &mut Claim {
        let (frame, is_counted) = (access.frame(), access.is_selected());
        let page = self.pages.entry(frame);
        if page.state != State::Placed && (page.state == State::Unplaced || !access.is_write()) {
            page.state = State::Placed;
            self.placed += 1;
            self.peak = self.peak.max(self.placed);
            page.claim = Claim::default();
            page.heat = 0;
            page.seat = 0;
            page.first_touch_fast = self.first_touch_used < self.capacity;
            self.first_touch_used += u64::from(page.first_touch_fast);
            if (self.residents.len() as u64) < self.capacity {
                self.residents.push(frame);
                page.seat = self.residents.len() as u32;
            }
        }
        let (is_slow, kind) =
            ([!page.first_touch_fast, page.seat == 0], access.is_write() as usize);
        let counts = is_slow.map(|is_slow| u64::from(is_slow & is_counted));
        page.counts[kind] += u64::from(is_counted);
        self.first_touch.slow[kind] += counts[0];
        self.migration.slow[kind] += counts[1];
        page.weights[kind] += u64::from(is_counted) * weight;
        self.first_touch.slow_weights[kind] += counts[0] * weight;
        self.migration.slow_weights[kind] += counts[1] * weight;
        page.wear[0] += counts[0] * kind as u64;
        page.wear[1] += counts[1] * kind as u64;

        page.cool(self.epoch);
        page.heat = page.heat.saturating_add(1);
        let heat = page.heat;
        let is_due =
            (heat >= self.threshold) & heat.wrapping_sub(self.threshold).is_multiple_of(TRY_EVERY);
        if is_due & is_slow[1] && page.state == State::Placed {
            self.promote(frame, heat, is_counted.into());
        }
        self.accesses_in_epoch += 1;
        if self.accesses_in_epoch >= self.epoch_length {
            self.epoch = self.epoch.wrapping_add(1);
            self.accesses_in_epoch = 0;
        }
        &mut self.pages.entry(frame).claim
    }

    /// Takes a free seat, or that of a page with less than half the heat. `count` is 1 if the
    /// access that causes the moves is selected.
    #[inline(never)]
    fn promote(&mut self, frame: Frame, heat: u32, count: u64) {
        let seat = if (self.residents.len() as u64) < self.capacity {
            self.residents.push(frame);
            self.residents.len() - 1
        } else {
            let Some(seat) = (0..VICTIMS_TRIED).find_map(|_| self.demote_if_below(heat / 2, count))
            else {
                return;
            };
            self.residents[seat] = frame;
            seat
        };
        self.pages.entry(frame).seat = seat as u32 + 1;
        self.migration.moves += count;
    }

    fn demote_if_below(&mut self, heat: u32, count: u64) -> Option<usize> {
        self.hand = (self.hand + 1) % self.residents.len();
        let victim = self.pages.entry(self.residents[self.hand]);
        victim.cool(self.epoch);
        (victim.heat < heat).then(|| {
            victim.seat = 0;
            victim.wear[1] += count * PAGE_SIZE / LINE_SIZE;
            self.migration.moves += count;
            self.migration.demotions += count;
            self.hand
        })
    }

    fn touched(&self) -> impl Iterator<Item = &Page> {
        self.pages.iter().map(|(_, page)| page).filter(|page| page.counts != [0; 2])
    }

    /// In pages.
    pub fn footprint(&self) -> u64 {
        self.touched().count() as u64
    }

    /// In pages.
    pub fn peak(&self) -> u64 {
        self.peak
    }

    pub fn first_touch(&self) -> Outcome {
        Outcome { worst_wear: self.touched().map(|page| page.wear[0]).max(), ..self.first_touch }
    }

    pub fn migration(&self) -> Outcome {
        // A page that is moved down is written, whoever uses it.
        Outcome {
            worst_wear: self.pages.iter().map(|(_, page)| page.wear[1]).max(),
            ..self.migration
        }
    }

    /// The best placement of frames that never changes, chosen with hindsight.
    pub fn hottest_first(&self, capacity: u64, costs: &Costs) -> Outcome {
        let mut pages = Vec::from_iter(self.touched().map(|page| (page.counts, page.weights)));
        let fast = pages.len().min(capacity as usize);
        if (1..pages.len()).contains(&fast) {
            pages.select_nth_unstable_by(fast, |a, b| {
                costs.saving(b.1).total_cmp(&costs.saving(a.1))
            });
        }
        let slow = || pages[fast..].iter();
        Outcome {
            slow: [0, 1].map(|kind| slow().map(|(counts, _)| counts[kind]).sum()),
            slow_weights: [0, 1].map(|kind| slow().map(|(_, weights)| weights[kind]).sum()),
            worst_wear: Some(slow().map(|(counts, _)| counts[1]).max().unwrap_or(0)),
            ..Outcome::default()
        }
    }
}
