//! Finds the event that a marker stands for.
//!
//! A marker's address gives its sequence number only modulo 1024. Three things settle the rest, in
//! this order: the clock, while it holds; the sequence, while nothing was lost; and the rhythm of
//! the markers that follow, which has to fit one stretch of events clearly better than any other.

use std::collections::VecDeque;

use hmtt_protocol::{Mark, MarkerWindow};
use rustc_hash::FxHashMap;

use super::clock::{Anchor, Clock};
use super::{Supply, Want};

const WRAP: u64 = MarkerWindow::SEQUENCES;
/// Nested hooks and the memory controller let a marker come after this many of its successors.
const OVERTAKEN: u64 = 64;
/// A gap in the sequence this small is taken for what it seems.
const NEAR: u64 = 8;
/// How many of the following markers show whether the clock still holds.
const WITNESSES: usize = 2;
/// How many intervals make a rhythm: at least, and at most.
const RHYTHM: (usize, usize) = (4, 32);
const LOOK_AHEAD: usize = 256;
/// After this many pairs in a row that the clock did not predict, the sequence is in doubt too.
const MAX_JUMPS: u32 = 8;
/// A live reader waits for an event until those this much later have come, in nanoseconds.
const LIVE_WAIT_NS: u64 = 100_000_000;
/// Marks stay known for this many placed events, for markers that come late.
const RETIRED: usize = 4096;

/// A marker on the bus.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Seen {
    pub stream: u16,
    pub slot: u16,
    pub cycle: u64,
    pub index: u64,
}

/// A marker that an event names.
pub(super) struct Noted {
    time: u64,
    pub marker: Option<u64>,
    pub counted_as_lost: bool,
}

#[derive(Clone, Copy)]
struct Stream {
    next: u64,
    highest: u64,
}

pub(super) enum Decision {
    Wait(Want),
    Stray,
    /// The marker of an event that was lost.
    Orphan(Mark),
    /// A search that found nothing, or several answers.
    Unresolved {
        fits: usize,
    },
    OnTime(Mark),
    /// The CPU was held up between reading the clock and writing the marker.
    Delayed(Mark),
    /// The two clocks have moved against each other, or meet for the first time at this rate.
    Jump(Mark, f64),
}

#[derive(Clone, Copy, Default)]
struct Support {
    agreeing: usize,
    cost: f64,
}

#[derive(Default)]
pub(super) struct Pairing {
    /// Each with the number of losses before it.
    seen: VecDeque<(Seen, u64)>,
    marks: FxHashMap<Mark, Noted>,
    retired: VecDeque<Mark>,
    streams: FxHashMap<u16, Stream>,
    newest: u64,
    losses: u64,
    losses_at_anchor: u64,
    jumps: u32,
    /// Searches are dear, so after one that failed this many markers go without.
    rest: u64,
}

/// The number nearest after `next` that has this slot.
fn unwrap(next: u64, slot: u16) -> u64 {
    let first = next.saturating_sub(OVERTAKEN);
    first.saturating_add(u64::from(slot).wrapping_sub(first) % WRAP)
}

impl Pairing {
    pub fn see(&mut self, seen: Seen) {
        self.seen.push_back((seen, self.losses));
    }

    pub fn lose(&mut self) {
        self.losses += 1;
    }

    pub fn has_lost_since_anchor(&self) -> bool {
        self.losses > self.losses_at_anchor
    }

    pub fn note(&mut self, time: u64, mark: Option<Mark>) {
        self.newest = self.newest.max(time);
        let Some(mark @ Mark { stream, sequence }) = mark else { return };
        self.marks.entry(mark).or_insert(Noted { time, marker: None, counted_as_lost: false });
        let stream = self.streams.entry(stream).or_insert(Stream { next: sequence, highest: 0 });
        stream.highest = stream.highest.max(sequence);
    }

    /// Called as an event with this mark is placed.
    pub fn retire(&mut self, mark: Mark) -> Option<&mut Noted> {
        self.pass(mark);
        if self.retired.back() != Some(&mark) {
            self.retired.push_back(mark);
        }
        if self.retired.len() > RETIRED {
            self.marks.remove(&self.retired.pop_front()?);
        }
        self.marks.get_mut(&mark)
    }

    fn pass(&mut self, mark: Mark) {
        if let Some(stream) = self.streams.get_mut(&mark.stream) {
            stream.next = stream.next.max(mark.sequence.saturating_add(1));
        }
    }

    /// Acts on a decision. For a pair, returns its place and whether it was counted as lost.
    pub fn settle(&mut self, decision: &Decision) -> Option<(Anchor, bool)> {
        let (seen, losses) = self.seen.pop_front()?;
        self.rest = self.rest.saturating_sub(1);
        let mark = match *decision {
            Decision::Wait(_) | Decision::Stray => return None,
            Decision::Unresolved { .. } => {
                self.rest = NEAR;
                return None;
            }
            Decision::Orphan(mark) | Decision::Delayed(mark) => mark,
            Decision::OnTime(mark) => {
                (self.jumps, self.losses_at_anchor) = (0, losses);
                mark
            }
            Decision::Jump(mark, _) => {
                (self.jumps, self.losses_at_anchor) = (self.jumps % MAX_JUMPS + 1, losses);
                mark
            }
        };
        self.pass(mark);
        let noted = self.marks.get_mut(&mark)?;
        noted.marker = Some(seen.index);
        Some((Anchor { time: noted.time, cycle: seen.cycle }, noted.counted_as_lost))
    }

    /// Decides about the next marker.
    pub fn decide(&self, clock: &Clock, supply: Supply, has_room: bool) -> Decision {
        let Some(&(seen, losses)) = self.seen.front() else { return Decision::Wait(Want::Records) };
        let stream = self.streams.get(&seen.stream);
        let next = stream.map_or(0, |stream| stream.next);
        let expected = Mark { stream: seen.stream, sequence: unwrap(next, seen.slot) };
        let is_near = |mark: Mark| mark.sequence <= next.saturating_add(NEAR);
        let has_lost = losses > self.losses_at_anchor;
        let on_time = self.on_time(clock, seen);
        // A loss can take whole wraps and their time with it, and one interval may fit by chance.
        let is_borne_out = |mark| is_near(mark) && self.fit(clock, seen, mark).is_some();
        if let Some(mark) = on_time.filter(|&mark| !has_lost || is_borne_out(mark)) {
            return Decision::OnTime(mark);
        }

        let doubts = has_lost || !is_near(expected) || self.jumps == MAX_JUMPS;
        let evidence = match (doubts || clock.last.is_none(), supply.is_live) {
            (false, _) => WITNESSES,
            (true, true) => RHYTHM.0,
            (true, false) => LOOK_AHEAD,
        };
        let witnesses = || self.seen.iter().skip(1).take(WITNESSES).map(|&(seen, _)| seen);
        let last = witnesses().next_back().unwrap_or(seen);
        let deadline = clock.last.map(|anchor| clock.deadline(anchor, last.cycle));
        if supply.more_events && deadline.is_some_and(|deadline| self.newest < deadline) {
            return Decision::Wait(Want::Events);
        }
        if supply.more_records && self.seen.len() <= evidence {
            return Decision::Wait(Want::Records);
        }
        let is_overdue = |deadline: u64| self.newest.saturating_sub(deadline) > LIVE_WAIT_NS;
        let may_wait =
            supply.more_events && has_room && !(supply.is_live && deadline.is_some_and(is_overdue));
        let needed = match clock.last {
            Some(_) => expected,
            None => self.rhythm(seen, expected).last().map_or(expected, |(mark, _)| mark),
        };
        if may_wait && stream.is_none_or(|stream| stream.highest < needed.sequence) {
            return Decision::Wait(Want::Events);
        }

        let place = self.unpaired(expected, seen.cycle).filter(|_| is_near(expected));
        let by_sequence = match place {
            Some(_) => Decision::Jump(expected, clock.rate),
            None if is_near(expected) && !self.marks.contains_key(&expected) => {
                Decision::Orphan(expected)
            }
            None => Decision::Stray,
        };
        let intervals = self.rhythm(seen, expected).count();
        let Some(anchor) = clock.last else {
            if place.is_some() && 2 * self.support(clock, seen, expected).agreeing >= intervals {
                return by_sequence;
            }
            if may_wait && !supply.is_live {
                return Decision::Wait(Want::Events);
            }
            return match self.search(seen, expected, |_| Some(*clock)) {
                Decision::Unresolved { fits: 0 } => {
                    self.search(seen, expected, |mark| self.own_clock(seen, mark))
                }
                decision => decision,
            };
        };
        if has_lost {
            if may_wait && !supply.is_live {
                return Decision::Wait(Want::Events);
            }
            if let found @ Decision::Jump(..) = self.search(seen, expected, |_| Some(*clock)) {
                return found;
            }
        }
        if witnesses().any(|witness| self.on_time(clock, witness).is_some()) {
            return match (on_time, place) {
                (Some(mark), _) => Decision::OnTime(mark),
                (_, Some(place)) if clock.lateness(anchor, place) > 0.0 => {
                    Decision::Delayed(expected)
                }
                _ => Decision::Stray,
            };
        }
        if !doubts {
            return by_sequence;
        }
        if may_wait && !supply.is_live {
            return Decision::Wait(Want::Events);
        }
        match self.search(seen, expected, |_| Some(*clock)) {
            found @ Decision::Jump(..) => found,
            _ if is_near(expected) => by_sequence,
            failed => failed,
        }
    }

    fn unpaired(&self, mark: Mark, cycle: u64) -> Option<Anchor> {
        let noted = self.marks.get(&mark).filter(|noted| noted.marker.is_none())?;
        Some(Anchor { time: noted.time, cycle })
    }

    /// `first`, and the later marks that have its address.
    fn wraps(&self, first: Mark) -> impl Iterator<Item = Mark> {
        let highest = self.streams.get(&first.stream).map_or(0, |stream| stream.highest);
        let numbers = (first.sequence..=highest).step_by(WRAP as usize).take(1 << 12);
        numbers.map(move |sequence| Mark { sequence, ..first })
    }

    fn on_time(&self, clock: &Clock, seen: Seen) -> Option<Mark> {
        let (anchor, stream) = (clock.last?, self.streams.get(&seen.stream)?);
        let first = Mark { stream: seen.stream, sequence: unwrap(stream.next, seen.slot) };
        let deadline = clock.deadline(anchor, seen.cycle);
        self.wraps(first)
            .filter_map(|mark| Some((mark, self.unpaired(mark, seen.cycle)?)))
            .take_while(|(_, place)| place.time <= deadline)
            .find_map(|(mark, place)| (clock.misfit(anchor, place) <= 1.0).then_some(mark))
    }

    /// The marks and cycles of the stream's next markers, if `seen` is `mark`.
    fn rhythm(&self, seen: Seen, mark: Mark) -> impl Iterator<Item = (Mark, u64)> {
        let following = self.seen.iter().skip(1).take(LOOK_AHEAD);
        let alike = following.filter(move |(other, _)| other.stream == seen.stream).take(RHYTHM.1);
        alike.scan(mark, |mark, (other, _)| {
            mark.sequence = unwrap(mark.sequence, other.slot);
            Some((*mark, other.cycle))
        })
    }

    fn support(&self, clock: &Clock, seen: Seen, mark: Mark) -> Support {
        let mut previous = self.unpaired(mark, seen.cycle);
        let mut support = Support::default();
        for (mark, cycle) in self.rhythm(seen, mark) {
            let place = self.unpaired(mark, cycle);
            let misfit = previous.zip(place).map_or(f64::MAX, |(from, to)| clock.misfit(from, to));
            support.agreeing += usize::from(misfit <= 1.0);
            support.cost += misfit.min(1.0);
            previous = place.or(previous);
        }
        support
    }

    /// The cost of taking `seen` for `mark`, if the rhythm is long enough and mostly agrees.
    fn fit(&self, clock: &Clock, seen: Seen, mark: Mark) -> Option<f64> {
        let intervals = self.rhythm(seen, mark).count();
        let Support { agreeing, cost } = self.support(clock, seen, mark);
        (intervals >= RHYTHM.0 && 4 * agreeing >= 3 * intervals).then_some(cost)
    }

    /// For a card whose cycle is not as long as stated.
    fn own_clock(&self, seen: Seen, mark: Mark) -> Option<Clock> {
        let (last, cycle) = self.rhythm(seen, mark).last()?;
        Clock::through(self.unpaired(mark, seen.cycle)?, self.unpaired(last, cycle)?)
    }

    fn search(&self, seen: Seen, first: Mark, clock: impl Fn(Mark) -> Option<Clock>) -> Decision {
        let intervals = self.rhythm(seen, first).count();
        if intervals < RHYTHM.0 || self.rest > 0 {
            return Decision::Stray;
        }
        let mut fits: Vec<(f64, Mark, f64)> = (self.wraps(first))
            .filter(|&mark| self.unpaired(mark, seen.cycle).is_some())
            .filter_map(|mark| {
                let clock = clock(mark)?;
                Some((self.fit(&clock, seen, mark)?, mark, clock.rate))
            })
            .collect();
        fits.sort_by(|a, b| a.0.total_cmp(&b.0));
        match fits[..] {
            [(_, mark, rate)] => Decision::Jump(mark, rate),
            [(best, mark, rate), (second, ..), ..] if second > 2.0 * best + 0.05 => {
                Decision::Jump(mark, rate)
            }
            _ => Decision::Unresolved { fits: fits.len() },
        }
    }
}
