//! Finds the event that a marker stands for.
//!
//! A marker carries only the low ten bits of its number: one with 5 may belong to event 5, 1,029
//! or 2,053. Three kinds of evidence tell which, and are tried in this order:
//!
//! 1. Time. The last pair says when each of these events should show on the bus, and one of them is
//!    due now.
//! 2. Sequence. One of the two clocks has jumped, but nothing was lost, so it is the next number.
//! 3. Rhythm. Records were lost too. The gaps between the next markers are compared with the gaps
//!    after each candidate, and one candidate has to fit clearly better than any other.

use std::collections::VecDeque;

use hmtt_protocol::{Mark, MarkerWindow};
use rustc_hash::FxHashMap;

use super::clock::{Anchor, ClockMap};
use super::supply::{Supply, Want};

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
    /// The number of the last event that was placed.
    placed: u64,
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

/// What is known of a marker that its time alone does not explain.
struct Case {
    seen: Seen,
    /// The nearest number after the last paired one that has the marker's ten bits.
    expected: Mark,
    /// A mark that is due now, but that a loss has made suspect.
    on_time: Option<Mark>,
    /// The kernel time up to which events must have been read, to judge it and its witnesses.
    deadline: Option<u64>,
    /// Whether `expected` skips only a few numbers.
    is_near: bool,
    follows_loss: bool,
    doubts_sequence: bool,
    /// Whether more events may come, and there is room and time to wait for them.
    may_wait: bool,
    /// A search should see all candidates, but a live reader cannot wait for them.
    reads_on_before_search: bool,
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
    markers_until_search: u64,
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
        let first = Stream { next: sequence, highest: 0, placed: sequence };
        let stream = self.streams.entry(stream).or_insert(first);
        stream.highest = stream.highest.max(sequence);
    }

    /// Called as an event with this mark is placed.
    ///
    /// A hook that is preempted between reading the clock and taking its number has a number far ahead
    /// of its time. So it takes two events to show that the numbers before them are past.
    pub fn retire(&mut self, mark: Mark) -> Option<&mut Noted> {
        let stream = self.streams.get_mut(&mark.stream)?;
        let before = std::mem::replace(&mut stream.placed, mark.sequence);
        if before != mark.sequence {
            self.pass(Mark { sequence: mark.sequence.min(before.saturating_add(NEAR)), ..mark });
        }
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
        self.markers_until_search = self.markers_until_search.saturating_sub(1);
        let mark = match *decision {
            Decision::Wait(_) | Decision::Stray => return None,
            Decision::Unresolved { .. } => {
                self.markers_until_search = NEAR;
                return None;
            }
            Decision::Orphan(mark) | Decision::Delayed(mark) => mark,
            Decision::OnTime(mark) => {
                self.jumps = 0;
                self.losses_at_anchor = losses;
                mark
            }
            Decision::Jump(mark, _) => {
                self.jumps = self.jumps % MAX_JUMPS + 1;
                self.losses_at_anchor = losses;
                mark
            }
        };
        self.pass(mark);
        let noted = self.marks.get_mut(&mark)?;
        noted.marker = Some(seen.index);
        Some((Anchor { time: noted.time, cycle: seen.cycle }, noted.counted_as_lost))
    }

    /// Decides about the next marker. It is on time; or more must be read to tell; or it is the
    /// first to be paired; or the clock of the earlier pairs has not predicted it.
    pub fn decide(&self, clock: &ClockMap, supply: Supply, has_room: bool) -> Decision {
        let Some(&(seen, losses)) = self.seen.front() else { return Decision::Wait(Want::Records) };
        let next = self.streams.get(&seen.stream).map_or(0, |stream| stream.next);
        let expected = Mark { stream: seen.stream, sequence: unwrap(next, seen.slot) };
        let is_near = |mark: Mark| mark.sequence <= next.saturating_add(NEAR);
        let follows_loss = losses > self.losses_at_anchor;
        let on_time = self.on_time(clock, seen);
        // A loss can take whole wraps and their time with it, and one interval may fit by chance.
        let is_borne_out = |mark| is_near(mark) && self.fit(clock, seen, mark).is_some();
        if let Some(mark) = on_time.filter(|&mark| !follows_loss || is_borne_out(mark)) {
            return Decision::OnTime(mark);
        }

        let last = self.witnesses().next_back().unwrap_or(seen);
        let deadline = clock.last.map(|anchor| clock.deadline(anchor, last.cycle));
        let is_overdue = |deadline: u64| self.newest.saturating_sub(deadline) > LIVE_WAIT_NS;
        let gives_up = supply.is_live && deadline.is_some_and(is_overdue);
        let may_wait = supply.more_events && has_room && !gives_up;
        let case = Case {
            seen,
            expected,
            on_time,
            deadline,
            is_near: is_near(expected),
            follows_loss,
            doubts_sequence: follows_loss || !is_near(expected) || self.jumps == MAX_JUMPS,
            may_wait,
            reads_on_before_search: may_wait && !supply.is_live,
        };
        match (self.missing_evidence(clock, &case, supply), clock.last) {
            (Some(want), _) => Decision::Wait(want),
            (None, None) => self.decide_first(clock, &case),
            (None, Some(anchor)) => self.decide_off_time(clock, anchor, &case),
        }
    }

    /// The markers just after the next one.
    fn witnesses(&self) -> impl DoubleEndedIterator<Item = Seen> {
        self.seen.iter().skip(1).take(WITNESSES).map(|&(seen, _)| seen)
    }

    /// What must be read first: the events up to the witnesses' time, enough later markers, and the
    /// events that the sequence names.
    fn missing_evidence(&self, clock: &ClockMap, case: &Case, supply: Supply) -> Option<Want> {
        if supply.more_events && case.deadline.is_some_and(|deadline| self.newest < deadline) {
            return Some(Want::Events);
        }
        let needs_rhythm = case.doubts_sequence || clock.last.is_none();
        let later_markers = match (needs_rhythm, supply.is_live) {
            (false, _) => WITNESSES,
            (true, true) => RHYTHM.0,
            (true, false) => LOOK_AHEAD,
        };
        if supply.more_records && self.seen.len() <= later_markers {
            return Some(Want::Records);
        }
        let last_of_rhythm = || self.rhythm(case.seen, case.expected).last().map(|(mark, _)| mark);
        let needed = clock.last.is_none().then(last_of_rhythm).flatten().unwrap_or(case.expected);
        let stream = self.streams.get(&case.seen.stream);
        let is_unread = stream.is_none_or(|stream| stream.highest < needed.sequence);
        (case.may_wait && is_unread).then_some(Want::Events)
    }

    /// Where the marker would tie the clocks together, if it has the next number.
    fn expected_anchor(&self, case: &Case) -> Option<Anchor> {
        self.unpaired(case.expected, case.seen.cycle).filter(|_| case.is_near)
    }

    fn by_sequence(&self, clock: &ClockMap, case: &Case) -> Decision {
        match self.expected_anchor(case) {
            Some(_) => Decision::Jump(case.expected, clock.rate),
            None if case.is_near && !self.marks.contains_key(&case.expected) => {
                Decision::Orphan(case.expected)
            }
            None => Decision::Stray,
        }
    }

    /// Nothing ties the clocks yet. The sequence decides if half of the rhythm agrees with it. If
    /// not, the card started late, and perhaps its cycle is not as long as stated.
    fn decide_first(&self, clock: &ClockMap, case: &Case) -> Decision {
        let Case { seen, expected, .. } = *case;
        let agreeing = self.support(clock, seen, expected).agreeing;
        let half_agree = 2 * agreeing >= self.rhythm(seen, expected).count();
        if half_agree && self.expected_anchor(case).is_some() {
            return self.by_sequence(clock, case);
        }
        if case.reads_on_before_search {
            return Decision::Wait(Want::Events);
        }
        match self.search(seen, expected, |_| Some(*clock)) {
            Decision::Unresolved { fits: 0 } => {
                self.search(seen, expected, |mark| self.own_clock(seen, mark))
            }
            decision => decision,
        }
    }

    /// The marker is not where the clock puts it. There are four explanations: records were lost
    /// before it; it alone is late or false, as its witnesses are on time; a clock has jumped; or
    /// the sequence has gone astray too, and only the rhythm is left.
    fn decide_off_time(&self, clock: &ClockMap, anchor: Anchor, case: &Case) -> Decision {
        let by_rhythm = || match case.reads_on_before_search {
            true => Decision::Wait(Want::Events),
            false => self.search(case.seen, case.expected, |_| Some(*clock)),
        };
        if case.follows_loss
            && let found @ (Decision::Jump(..) | Decision::Wait(_)) = by_rhythm()
        {
            return found;
        }
        if self.witnesses().any(|witness| self.on_time(clock, witness).is_some()) {
            return match (case.on_time, self.expected_anchor(case)) {
                (Some(mark), _) => Decision::OnTime(mark),
                (_, Some(own)) if clock.lateness(anchor, own) > 0.0 => {
                    Decision::Delayed(case.expected)
                }
                _ => Decision::Stray,
            };
        }
        if !case.doubts_sequence {
            return self.by_sequence(clock, case);
        }
        match by_rhythm() {
            found @ (Decision::Jump(..) | Decision::Wait(_)) => found,
            _ if case.is_near => self.by_sequence(clock, case),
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

    /// The unpaired mark with the marker's ten bits that the clock predicts for its cycle.
    fn on_time(&self, clock: &ClockMap, seen: Seen) -> Option<Mark> {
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

    fn support(&self, clock: &ClockMap, seen: Seen, mark: Mark) -> Support {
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
    fn fit(&self, clock: &ClockMap, seen: Seen, mark: Mark) -> Option<f64> {
        let intervals = self.rhythm(seen, mark).count();
        let Support { agreeing, cost } = self.support(clock, seen, mark);
        (intervals >= RHYTHM.0 && 4 * agreeing >= 3 * intervals).then_some(cost)
    }

    /// For a card whose cycle is not as long as stated.
    fn own_clock(&self, seen: Seen, mark: Mark) -> Option<ClockMap> {
        let (last, cycle) = self.rhythm(seen, mark).last()?;
        ClockMap::through(self.unpaired(mark, seen.cycle)?, self.unpaired(last, cycle)?)
    }

    /// Tries each number that has the marker's ten bits, and takes one whose rhythm stands out.
    fn search(
        &self,
        seen: Seen,
        first: Mark,
        clock: impl Fn(Mark) -> Option<ClockMap>,
    ) -> Decision {
        let intervals = self.rhythm(seen, first).count();
        if intervals < RHYTHM.0 || self.markers_until_search > 0 {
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
