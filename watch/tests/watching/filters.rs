//! A filter chooses what is told and counted, and not what the detectors see.

use hmtt_annotate::Filter;
use hmtt_annotate::synthetic::Synthetic;
use hmtt_protocol::event::{CardRequest, ProgramEvent};
use hmtt_watch::Kind;

use crate::{FRAME, KEY, PAGE, replay, vault};

#[test]
fn a_detector_counts_the_reads_that_came_before_the_region() {
    let (mut machine, vault) = vault(1);
    (0..100).for_each(|_| machine.read(FRAME));
    machine.begin_region(vault, "sign");
    (0..20).for_each(|_| machine.read(FRAME));
    machine.end_region(vault);
    let filter = Filter { during: Some("sign".into()), ..Filter::default() };
    let (alerts, last) = replay(machine, "reload.reads = 100", filter);
    assert_eq!(Vec::from_iter(alerts.iter().map(|alert| alert.kind)), [Kind::Reload]);
    assert_eq!((last.total.all, last.counted_ns), ([20, 0], 2 * Synthetic::QUIET + 20 * 10));
}

#[test]
fn traffic_is_counted_for_the_chosen_owners() {
    let text = |text: &str| Some(String::from(text));
    for (filter, expected) in [
        (Filter::default(), 15),
        (Filter { processes: vec!["other".into()], ..Filter::default() }, 8),
        (Filter { pids: vec![10], ..Filter::default() }, 1 + 2 + 4),
        (Filter { region: text("sign"), ..Filter::default() }, 2),
        (Filter { during: text("sign"), ..Filter::default() }, 2 + 4 + 8),
        (Filter { site: text("make_"), ..Filter::default() }, 1 + 2),
        (Filter { object: text("note"), ..Filter::default() }, 4),
    ] {
        let (mut machine, vault) = vault(1);
        let stack = machine.stack(&["make_key"]);
        machine.alloc(vault, KEY, 64, stack);
        machine.name_range(vault, KEY + 64, 64, "notes");
        machine.read(FRAME);
        machine.begin_region(vault, "sign");
        (0..2).for_each(|_| machine.read(FRAME));
        (0..4).for_each(|_| machine.write(FRAME + 64));
        let other = machine.process(20, "other");
        machine.map(other, KEY, FRAME + PAGE, PAGE);
        (0..8).for_each(|_| machine.read(FRAME + PAGE));
        let (_, last) = replay(machine, "", filter.clone());
        for rows in [&last.processes[..], &last.objects, &[last.total]] {
            assert_eq!(rows.iter().flat_map(|row| row.all).sum::<u64>(), expected, "{filter:?}");
        }
    }
}

#[test]
fn a_replay_leaves_a_pause_out_of_its_rates() {
    let (mut machine, vault) = vault(1);
    machine.program(vault, ProgramEvent::Card(CardRequest::Pause));
    machine.wait(7_000_000 - 2 * Synthetic::QUIET);
    machine.program(vault, ProgramEvent::Card(CardRequest::Start));
    let (_, last) = replay(machine, "", Filter::default());
    assert_eq!(last.watched_ns - last.counted_ns, 7_000_000);
}
