//! What a real bus and card do to a trace, added on request to the virtual card's perfect one.

use std::collections::VecDeque;

use hmtt_protocol::{BusRecord, Cycles, LINE_SIZE, MarkerWindow, Op, PhysAddr, Sighting};
use hmtt_vm_abi::{Origin, Truth, WINDOW};

/// The address bits that choose the channel on a Haswell client.
pub const CHANNEL_MASK: u64 = 1 << 7 | 1 << 8 | 1 << 9 | 1 << 12 | 1 << 13 | 1 << 18 | 1 << 19;
/// A memory controller reorders only what waits in its queue together.
const QUEUE_CYCLES: u64 = 100;
const QUEUE_DEPTH: usize = 8;
/// The outage begins after this many markers of the first CPU.
const OUTAGE_START: u64 = 600;
const OUTAGE_MARKERS: u64 = MarkerWindow::SEQUENCES * 5 / 4;
/// The tolerance of a cheap crystal.
const DRIFT: f64 = 100e-6;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    /// One access in four overtakes one of the 8 before it, if that is under 100 ns old.
    Reorder,
    /// One read in eight brings its neighbour along.
    Prefetch,
    /// About every 50,000 records, up to 200 are lost.
    Drop,
    /// Once, all is lost for longer than a wrap of the marker numbers.
    Outage,
    /// The card sees one channel of two.
    Channel,
    /// The card's clock runs 100 ppm fast, and wanders by as much again in each second.
    Drift,
}

impl Flaw {
    pub const NAMES: [(&str, Self); 6] = [
        ("reorder", Self::Reorder),
        ("prefetch", Self::Prefetch),
        ("drop", Self::Drop),
        ("outage", Self::Outage),
        ("channel", Self::Channel),
        ("drift", Self::Drift),
    ];
}

pub(crate) type Seen = (BusRecord, Known);

/// What travels with a record.
#[derive(Clone, Copy, Default)]
pub(crate) struct Known {
    pub origin: Origin,
    pub stall_ns: u32,
    pub truth: Truth,
}

/// Records between two losses.
#[derive(Default)]
struct Stretch {
    lost_before: u64,
    seen: Vec<Seen>,
}

pub(crate) struct FlawedBus {
    flaws: Vec<Flaw>,
    random: fastrand::Rng,
    stretches: VecDeque<Stretch>,
    still_to_drop: u32,
    first_cpus_markers: u64,
}

impl FlawedBus {
    pub fn new(flaws: &[Flaw]) -> Self {
        let (random, stretches) = (fastrand::Rng::with_seed(1), VecDeque::new());
        Self { flaws: flaws.into(), random, stretches, still_to_drop: 0, first_cpus_markers: 0 }
    }

    pub fn is_perfect(&self) -> bool {
        self.flaws.is_empty()
    }

    pub fn is_empty(&self) -> bool {
        self.stretches.is_empty()
    }

    pub fn push(&mut self, (mut record, known): Seen) {
        if self.flaws.contains(&Flaw::Drift) {
            record.cycle = drifted(record.cycle);
        }
        self.pass((record, known));
        if record.op() == Op::Read && self.strikes(Flaw::Prefetch, 8) {
            let neighbour = PhysAddr(record.address().0 ^ LINE_SIZE);
            let known = Known { truth: known.truth.of_neighbour(), ..Known::default() };
            self.pass((BusRecord::new(record.cycle, neighbour, Op::Read), known));
        }
    }

    /// Replaces `seen` by the next stretch, and returns how many records were lost before it.
    pub fn take(&mut self, seen: &mut Vec<Seen>) -> u64 {
        let stretch = self.stretches.pop_front().unwrap_or_default();
        *seen = stretch.seen;
        stretch.lost_before
    }

    fn strikes(&mut self, flaw: Flaw, one_in: u32) -> bool {
        self.flaws.contains(&flaw) && self.random.u32(..one_in) == 0
    }

    fn pass(&mut self, seen @ (record, _): Seen) {
        let other_channel = (record.address().0 & CHANNEL_MASK).count_ones() % 2 == 1;
        if other_channel && self.flaws.contains(&Flaw::Channel) {
            return;
        }
        let (lost, overtakes) = (self.loses(record), self.strikes(Flaw::Reorder, 4));
        if self.stretches.back().is_none_or(|last| lost && !last.seen.is_empty()) {
            self.stretches.push_back(Stretch::default());
        }
        let stretch = self.stretches.back_mut().expect("there is one now");
        if lost {
            stretch.lost_before += 1;
            return;
        }
        stretch.seen.push(seen);
        if overtakes {
            overtake(&mut stretch.seen, self.random.usize(1..=QUEUE_DEPTH));
        }
    }

    fn loses(&mut self, record: BusRecord) -> bool {
        if let Some(Sighting::Marker { stream: 0, .. }) = WINDOW.sight(record.address()) {
            self.first_cpus_markers += 1;
        }
        self.still_to_drop = self.still_to_drop.saturating_sub(1);
        if self.strikes(Flaw::Drop, 50_000) {
            self.still_to_drop = self.random.u32(1..=200);
        }
        let outage = OUTAGE_START..OUTAGE_START + OUTAGE_MARKERS;
        self.still_to_drop > 0
            || self.flaws.contains(&Flaw::Outage) && outage.contains(&self.first_cpus_markers)
    }
}

fn drifted(Cycles(ns): Cycles) -> Cycles {
    let radians_per_ns = std::f64::consts::TAU / 1e9;
    let wander = (ns as f64 * radians_per_ns).sin() / radians_per_ns;
    Cycles(ns + (DRIFT * (ns as f64 + wander)) as u64)
}

/// Moves the last access ahead of up to `most` others. The times stay in order, as on a bus, and
/// so do the accesses to one line.
fn overtake(seen: &mut [Seen], most: usize) {
    let (last, _) = seen[seen.len() - 1];
    for later in (1..seen.len()).rev().take(most) {
        let (earlier, _) = seen[later - 1];
        if last.cycle.0 - earlier.cycle.0 >= QUEUE_CYCLES || earlier.address() == last.address() {
            return;
        }
        let times = (earlier.cycle, seen[later].0.cycle);
        seen.swap(later - 1, later);
        (seen[later - 1].0.cycle, seen[later].0.cycle) = times;
    }
}

#[cfg(test)]
mod tests {
    use hmtt_protocol::Mark;

    use super::*;

    fn through(flaw: Flaw, addresses: impl Iterator<Item = PhysAddr>) -> (Vec<BusRecord>, u64) {
        let mut bus = FlawedBus::new(&[flaw]);
        for (cycle, address) in addresses.enumerate() {
            bus.push((BusRecord::new(Cycles(cycle as u64), address, Op::Read), Known::default()));
        }
        let (mut records, mut lost, mut seen) = (Vec::new(), 0, Vec::new());
        while !bus.is_empty() {
            lost += bus.take(&mut seen);
            records.extend(seen.iter().map(|(record, _)| *record));
        }
        (records, lost)
    }

    fn lines(count: u64) -> impl Iterator<Item = PhysAddr> {
        (0..count).map(|line| PhysAddr((1 << 30) + line * LINE_SIZE))
    }

    #[test]
    fn reordering_moves_addresses_and_keeps_times_in_order() {
        let (records, _) = through(Flaw::Reorder, lines(1000));
        assert!(records.is_sorted_by_key(|record| record.cycle));
        let mut addresses: Vec<PhysAddr> = records.iter().map(|record| record.address()).collect();
        assert!(!addresses.is_sorted());
        addresses.sort();
        assert!(addresses.into_iter().eq(lines(1000)));
    }

    #[test]
    fn every_dropped_record_is_counted() {
        let (records, lost) = through(Flaw::Drop, lines(500_000));
        assert!(lost > 0);
        assert_eq!(records.len() as u64 + lost, 500_000);
    }

    #[test]
    fn an_outage_outlasts_a_wrap_of_the_marker_numbers() {
        let markers = (0..5000).map(|sequence| WINDOW.address(Mark { stream: 0, sequence }));
        assert!(through(Flaw::Outage, markers).1 > MarkerWindow::SEQUENCES);
    }

    #[test]
    fn a_drifting_clock_gains_100_microseconds_a_second_and_not_evenly() {
        let gains = [250, 500, 1000].map(|ms| drifted(Cycles(ms * 1_000_000)).0 - ms * 1_000_000);
        assert_eq!(gains.map(|ns| (ns + 500) / 1000), [41, 50, 100]);
    }

    #[test]
    fn one_channel_carries_half_the_lines() {
        assert_eq!(through(Flaw::Channel, lines(4096)).0.len(), 2048);
    }
}
