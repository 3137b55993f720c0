//! Markers and events that do not simply line up. One frame is handed from process to process, so
//! that an event in the wrong place makes a wrong answer.

use std::ops::Range;

use fastrand::Rng;
use hmtt_annotate::synthetic::Synthetic;
use hmtt_annotate::{Class, Options, Trace, Trust};
use hmtt_protocol::{BusRecord, Cycles, MarkerWindow, Op, PhysAddr};
use rustc_hash::FxHashMap;

use crate::support::{PAGE, collect, save};

const FRAME: u64 = 0x20_0000;
const TURNS: u64 = 4000;
const READS: u64 = 3;
/// A turn's reads, and its two markers.
const TURN: usize = READS as usize + 2;

/// In turn `n` the frame lies at page `n`. Turns differ in length, as they do on a machine.
fn relay(seed: u64) -> Synthetic {
    let (mut random, mut machine) = (Rng::with_seed(seed), Synthetic::new(1));
    let task = machine.process(10, "a");
    for turn in 0..TURNS {
        machine.map(task, turn * PAGE, FRAME, PAGE);
        for _ in 0..READS {
            machine.read(FRAME);
            machine.wait(random.u64(..20_000));
        }
        machine.unmap(task, turn * PAGE, FRAME, PAGE);
    }
    machine
}

fn is_marker(record: &BusRecord) -> bool {
    Synthetic::WINDOW.contains(record.address())
}

/// Fails on a wrong answer. Returns the share of the stored reads that were attributed.
fn attributed(machine: &Synthetic, is_lost: impl Fn(usize) -> bool) -> (f64, Trust) {
    let folder = tempfile::tempdir().unwrap();
    save(machine, folder.path(), 5000, &is_lost);
    let reads = machine.records.iter().enumerate().filter(|(_, record)| !is_marker(record));
    let turns = (0..).zip(reads).filter(|(_, (position, _))| !is_lost(*position));
    let truth: Vec<u64> = turns.map(|(read, _)| read / READS * PAGE).collect();
    let trace = Trace::open(folder.path(), &Options::default()).unwrap();
    let answers = collect(&trace, |batch, access| {
        let candidates = batch.candidates(access).map(|candidate| candidate.vaddr);
        (access.class, candidates.chain(access.vaddr()).map(|vaddr| vaddr.0).collect::<Vec<_>>())
    });
    assert_eq!(answers.len(), truth.len());
    for ((class, pages), truth) in answers.iter().zip(&truth) {
        assert!(
            *class == Class::Unknown || pages.contains(truth),
            "{class:?} {pages:x?}: {truth:x}"
        );
    }
    let count = answers.iter().filter(|(class, _)| *class == Class::Attributed).count();
    (count as f64 / truth.len() as f64, trace.trust())
}

fn retime(machine: &mut Synthetic, time: impl Fn(u64) -> u64) {
    machine.records.iter_mut().for_each(|record| record.cycle = Cycles(time(record.cycle.0)));
    machine.cycle = machine.cycle.max(time(machine.cycle));
}

#[test]
fn markers_pair_by_number_through_many_wraps() {
    let (share, trust) = attributed(&relay(1), |_| false);
    assert_eq!((share, trust.lost_markers, trust.stray_markers), (1.0, 0, 0));
    assert!(trust.markers > 7 * MarkerWindow::SEQUENCES);
}

#[test]
fn an_event_whose_marker_was_lost_lies_between_its_neighbours() {
    let machine = relay(2);
    let is_lost = |position: usize| position % 7 == 6 && is_marker(&machine.records[position]);
    let (share, trust) = attributed(&machine, is_lost);
    let lost = (0..machine.records.len()).filter(|&position| is_lost(position)).count() as u64;
    assert_eq!((trust.lost_markers, trust.lost_records), (lost, lost));
    assert!(share > 0.99, "{share}");
}

#[test]
fn a_loss_of_whole_wraps_is_not_mistaken_for_none() {
    let wrap = MarkerWindow::SEQUENCES as usize / 2 * TURN;
    for (seed, length) in [wrap, 2 * wrap, wrap + TURN, wrap * 5 / 4].into_iter().enumerate() {
        let lost: Range<usize> = 3000..3000 + length;
        let (mut machine, is_lost) = (relay(seed as u64), |position| lost.contains(&position));
        assert!(attributed(&machine, is_lost).0 > 0.99);

        // A real card's records carry only the time since the one before.
        let [start, end] = [lost.start, lost.end].map(|at| machine.records[at].cycle.0);
        retime(&mut machine, |cycle| cycle - cycle.clamp(start, end) + start);
        assert!(attributed(&machine, is_lost).0 > 0.99, "{length} records and their time");
    }
}

#[test]
fn random_losses_never_give_a_wrong_answer() {
    for seed in 0..8 {
        let (machine, mut random) = (relay(seed), Rng::with_seed(seed));
        let mut loss = |_| (random.usize(..machine.records.len()), 1 << random.u8(..12));
        let losses: FxHashMap<usize, usize> = (0..12).map(&mut loss).collect();
        let is_lost =
            |at| losses.iter().any(|(&start, length)| (start..start + length).contains(&at));
        assert!(attributed(&machine, is_lost).0 > 0.9, "seed {seed}");
    }
}

#[test]
fn a_card_that_starts_late_finds_its_place() {
    assert!(attributed(&relay(3), |position| position < 9000).0 > 0.99);
}

#[test]
fn clocks_may_drift_jump_or_run_at_another_rate() {
    let clocks: [fn(u64) -> u64; 3] = [
        |time| time + time / 10_000,
        |time| time + time / 7_000_000 * 3_000_000,
        |time| time * 4 / 5,
    ];
    for (case, clock) in clocks.into_iter().enumerate() {
        let mut machine = relay(4);
        retime(&mut machine, clock);
        assert!(attributed(&machine, |_| false).0 > 0.99, "case {case}");
    }
}

#[test]
fn small_jumps_in_the_past_do_not_blur_a_steady_stretch() {
    let mut machine = relay(9);
    let (jumpy, task) = (machine.cycle, machine.process(11, "b"));
    machine.wait(2_000_000);
    machine.free(task, PAGE);
    machine.wait(2_000_000);
    machine.clock();
    retime(&mut machine, |cycle| cycle + cycle.min(jumpy) / 100_000 * 300);
    let (_, trust) = attributed(&machine, |_| false);
    assert!((1..500).contains(&trust.worst_clock_error_ns), "{trust:?}");
}

/// A hook is preempted after it has read the clock, and before or after it has taken its number.
/// Page faults come at an even pace, so a marker fits the rhythm of any wrap.
#[test]
fn a_hook_that_is_held_up_misleads_no_other_marker() {
    for (overtaken, has_number) in
        [30, 160, 2500].into_iter().flat_map(|it| [(it, false), (it, true)])
    {
        let mut machine = Synthetic::new(1);
        let (task, held) = (machine.process(10, "a"), machine.events.len() + 2 * 100);
        for turn in 0..TURNS {
            if turn == 100 + if has_number { 0 } else { overtaken } {
                machine.clock();
            }
            machine.map(task, turn * PAGE, FRAME, PAGE);
            (0..READS).for_each(|_| machine.read(FRAME));
            machine.unmap(task, turn * PAGE, FRAME, PAGE);
        }
        if has_number {
            let marker = Synthetic::WINDOW.address(machine.events[held].mark.unwrap());
            let from = machine.records.iter().position(|it| it.address() == marker).unwrap();
            let to = from + overtaken as usize * TURN;
            machine.records[from].cycle = machine.records[to].cycle;
            machine.records[from..=to].rotate_left(1);
        } else {
            let from = held + 2 * overtaken as usize;
            machine.events[from].time = machine.events[held - 1].time;
            machine.events[held..=from].rotate_right(1);
        }
        let (share, trust) = attributed(&machine, |_| false);
        assert!(share == 1.0 && trust.lost_markers + trust.stray_markers <= 2, "{share} {trust:?}");
    }
}

#[test]
fn a_prefetched_neighbour_is_no_marker() {
    let mut machine = relay(5);
    let with_neighbour = |&record: &BusRecord| {
        let neighbour = BusRecord::new(record.cycle, PhysAddr(record.address().0 ^ 64), Op::Read);
        [record].into_iter().chain(is_marker(&record).then_some(neighbour))
    };
    machine.records = machine.records.iter().flat_map(with_neighbour).collect();
    let (share, trust) = attributed(&machine, |_| false);
    assert_eq!((share, trust.stray_markers), (1.0, trust.markers - 1));
}
