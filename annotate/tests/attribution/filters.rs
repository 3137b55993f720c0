//! What each filter selects, what it still shows to a model, and the time that it counts.

use hmtt_annotate::synthetic::Synthetic;
use hmtt_annotate::{Batch, Error, Filter, Key, LeftOut, Needs, Options, Trace};
use hmtt_protocol::event::{CardRequest, ProgramEvent};

use crate::support::{FRAME, LINE, OTHER, PAGE, collect, one_process, save};

fn filtered(machine: &Synthetic, filter: Filter) -> Trace {
    machine.trace(&Options { filter, ..Options::default() }).unwrap()
}

/// Six accesses, each to a line of its own. While `a` is in the region, `b` runs too.
fn two_processes() -> Synthetic {
    let (mut machine, a) = one_process(1);
    let [table, list] = ["make_table", "make_list"].map(|function| machine.stack(&[function]));
    machine.alloc(a, 0x1000, 2 * LINE, table);
    machine.alloc(a, 0x1080, 4 * LINE, list);
    machine.name_range(a, 0x1140, LINE, "tail");
    machine.read(FRAME);
    machine.begin_region(a, "work");
    machine.read(FRAME + LINE);
    machine.write(FRAME + 2 * LINE);
    let b = machine.process(11, "b");
    machine.map(b, 0x1000, OTHER, PAGE);
    machine.read(OTHER + 3 * LINE);
    machine.run(0, a);
    machine.end_region(a);
    machine.read(FRAME + 4 * LINE);
    machine.read(FRAME + 5 * LINE);
    machine
}

fn text(text: &str) -> Option<String> {
    Some(text.into())
}

#[test]
fn each_filter_selects_its_accesses_and_hides_none() {
    let (machine, all) = (two_processes(), Filter::default);
    let cases: [(Filter, &[u64]); 6] = [
        (Filter { region: text("work"), ..all() }, &[1]),
        (Filter { during: text("work"), ..all() }, &[1, 2, 3]),
        (Filter { processes: vec!["b".into()], ..all() }, &[3]),
        (Filter { site: text("list"), ..all() }, &[2, 4]),
        (Filter { object: text("tail"), ..all() }, &[5]),
        (Filter { during: text("work"), site: text("table"), ..all() }, &[1]),
    ];
    for (filter, expected) in cases {
        let trace = filtered(&machine, filter.clone());
        let lines = collect(&trace, |_, access| access.paddr().page_offset() / LINE);
        assert_eq!(lines, expected, "{filter:?}");
        let mut seen = 0;
        let count = |batch: &Batch| {
            seen += batch.every_access().count();
            Ok::<_, Error>(())
        };
        let trust = trace.visit(Needs::default(), count).unwrap();
        assert_eq!((seen, trust.accesses), (6, expected.len() as u64), "{filter:?}");
    }
}

#[test]
fn a_region_filter_counts_what_it_left_out_of_its_time() {
    let trace = filtered(&two_processes(), Filter { region: text("work"), ..Filter::default() });
    let left_out = trace.report(Key::Process).unwrap().trust.left_out;
    assert_eq!(left_out, Some(LeftOut { reads: 1, writes: 1, events: 0 }));
}

#[test]
fn rates_count_neither_a_pause_nor_the_time_outside_a_region() {
    const MS: u64 = 1_000_000;

    let (mut machine, a) = one_process(1);
    machine.wait(8 * MS);
    machine.begin_region(a, "work");
    machine.wait(MS);
    machine.program(a, ProgramEvent::Card(CardRequest::Pause));
    machine.wait(2 * MS);
    machine.program(a, ProgramEvent::Card(CardRequest::Start));
    machine.wait(4 * MS);
    machine.end_region(a);
    for (during, counted_ms) in [(None, 13), (text("work"), 5)] {
        let timing = filtered(&machine, Filter { during, ..Filter::default() }).timing().unwrap();
        assert_eq!([timing.counted_ns / MS, timing.paused_ns / MS], [counted_ms, 2]);
    }
}

#[test]
fn markers_do_not_shorten_a_pause_of_the_virtual_card() {
    let (mut machine, a) = one_process(1);
    machine.program(a, ProgramEvent::Card(CardRequest::Pause));
    for _ in 0..4 {
        machine.wait(1_000_000);
        machine.clock();
    }
    machine.program(a, ProgramEvent::Card(CardRequest::Start));
    let folder = tempfile::tempdir().unwrap();
    save(&machine, folder.path(), 1, |_| false);
    let trace = Trace::open(folder.path(), &Options::default()).unwrap();
    assert_eq!(trace.trust().paused_ns / 1_000_000, 4);
}
