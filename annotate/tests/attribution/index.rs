//! Time ranges, shards and look-ups, which start from the index; and the live annotator.

use std::fs;
use std::path::Path;
use std::time::Duration;

use hmtt_annotate::synthetic::Synthetic;
use hmtt_annotate::{Batch, Filter, Key, Live, Needs, Options, Shard, Tenure, Trace};
use hmtt_capture::Capture;
use hmtt_protocol::PhysAddr;
use tempfile::TempDir;

use crate::reference::{History, answer, assert_same};
use crate::support::{FRAME, LINE, OTHER, PAGE, collect, one_process, open, save};

fn stored(seed: u64) -> (History, TempDir) {
    let (history, folder) = (History::random(seed, 1500), tempfile::tempdir().unwrap());
    save(&history.machine, folder.path(), 200, |_| false);
    (history, folder)
}

fn filtered(folder: &Path, filter: Filter) -> Trace {
    let options = Options { filter, checkpoint_spacing: Some(700), ..Options::default() };
    Trace::open(folder, &options).unwrap()
}

#[test]
fn the_shards_together_equal_the_whole() {
    let (history, folder) = stored(2);
    for count in [2, 7, 100] {
        let (mut accesses, mut events) = (Vec::new(), 0);
        for number in 1..=count {
            let shard = Shard::new(number, count);
            let trace = filtered(folder.path(), Filter { shard, ..Filter::default() });
            accesses.extend(collect(&trace, answer));
            events += trace.events().count();
        }
        assert_same(&accesses, &history.expected, &format!("{count} shards"));
        assert_eq!(events, history.machine.events.len() + 1);
    }
}

#[test]
fn a_time_range_has_the_answers_that_the_whole_gives_it() {
    let (_, folder) = stored(3);
    let timed = |batch: &Batch, access: &_| (answer(batch, access), access.cycle().0);
    let whole = collect(&filtered(folder.path(), Filter::default()), timed);
    for start in (0..whole.len() - 300).step_by(997) {
        let [from, to] = [start, start + 300].map(|at| Some(Duration::from_nanos(whole[at].1)));
        let part =
            collect(&filtered(folder.path(), Filter { from, to, ..Filter::default() }), timed);
        assert_same(&part, &whole[start..start + 300], &format!("from {from:?}"));
    }
}

#[test]
fn a_shard_does_not_read_the_blocks_far_before_it() {
    let (_, folder) = stored(4);
    let last = || filtered(folder.path(), Filter { shard: Shard::new(4, 4), ..Filter::default() });
    let expected = collect(&last(), answer);
    let is_bus = |path: &Path| path.file_name().unwrap().to_str().unwrap().starts_with("bus");
    let mut paths = fs::read_dir(folder.path()).unwrap().map(|entry| entry.unwrap().path());
    let (path, trace) = (paths.find(|path| is_bus(path)).unwrap(), last());
    let mut bytes = fs::read(&path).unwrap();
    let half = bytes.len() / 2;
    bytes[..half].fill(0);
    fs::write(path, bytes).unwrap();
    assert_same(&collect(&trace, answer), &expected, "with the first half erased");
}

#[test]
fn a_damaged_index_is_rebuilt_at_once_and_changes_no_answer() {
    let (history, folder) = stored(5);
    let options = Options { threads: 3, checkpoint_spacing: Some(700), ..Options::default() };
    let answers = || {
        let trace = Trace::open(folder.path(), &options).unwrap();
        let report = trace.report(Key::Object).unwrap();
        assert_same(&collect(&trace, answer), &history.expected, "with a damaged index");
        (report, trace.events().map(|placed| placed.unwrap().cycle).collect::<Vec<_>>())
    };
    let (expected, mut random) = (answers(), fastrand::Rng::with_seed(1));
    for name in ["summary", "values", "objects"] {
        let path = folder.path().join("index").join(name);
        for step in [50, usize::MAX, usize::MAX] {
            let mut bytes = fs::read(&path).unwrap();
            let first = if step == 50 { 0 } else { random.usize(..bytes.len()) };
            bytes[first..].iter_mut().step_by(step).for_each(|byte| *byte ^= 1);
            fs::write(&path, &bytes).unwrap();
            assert!(answers() == expected, "{name} at {first}");
            assert!(step > 50 || fs::read(&path).unwrap() != bytes, "{name} is still damaged");
        }
    }
}

#[test]
fn a_pass_leaves_a_checkpoint_that_changes_no_answer_even_if_damaged() {
    let (mut machine, a) = one_process(1);
    let stack = machine.stack(&["table"]);
    machine.alloc(a, 0x1000, PAGE, stack);
    machine.free(a, 0x1000);
    machine.unmap(a, 0x1000, FRAME, PAGE);
    machine.read(FRAME);
    (0..2_500_000).for_each(|_| machine.read(OTHER));
    // Only the second line is still dirty, which the second thread has to know.
    [FRAME, FRAME + LINE].into_iter().for_each(|paddr| machine.write(paddr));
    let folder = tempfile::tempdir().unwrap();
    machine.save(folder.path()).unwrap();
    let writes = || {
        let trace = Trace::open(folder.path(), &Options { threads: 2, ..Options::default() });
        let rows = trace.unwrap().report(Key::Site).unwrap().rows;
        rows.into_iter().map(|row| (row.name, row.writes)).collect::<Vec<_>>()
    };
    let expected = [("[kernel other]".to_string(), 1), ("table (table.c:1)".into(), 1)];
    assert_eq!(writes(), expected);
    let files = fs::read_dir(folder.path().join("index")).unwrap().map(|it| it.unwrap().path());
    let checkpoint =
        files.max_by_key(|path| path.to_str().unwrap().contains("checkpoint-")).unwrap();
    assert!(checkpoint.to_str().unwrap().ends_with("-objects"), "{checkpoint:?}");
    let whole = fs::read(&checkpoint).unwrap();
    assert_eq!(writes(), expected);
    fs::write(&checkpoint, whole.iter().map(|byte| byte ^ 1).collect::<Vec<_>>()).unwrap();
    assert_eq!(writes(), expected);
    assert_eq!(fs::read(&checkpoint).unwrap(), whole);
}

#[test]
fn an_address_has_a_history_of_owners_and_an_owner_at_each_moment() {
    let (mut machine, frame) = (Synthetic::new(1), 0x20_0000);
    let mut moments = Vec::new();
    for (pid, vaddr) in [(10, 0x1000), (11, 0x5000)] {
        let task = machine.process(pid, "worker");
        machine.map(task, vaddr - PAGE, frame - PAGE, 2 * PAGE);
        machine.name_range(task, vaddr, PAGE, &format!("table {pid}"));
        moments.push(machine.cycle);
        machine.unmap(task, vaddr, frame, PAGE);
        moments.push(machine.cycle);
    }
    let (trace, address) = (open(&machine), PhysAddr(frame + 8));
    let history = trace.owners(address).unwrap().tenures;
    assert_eq!(history.iter().map(|it| it.vaddr.0).collect::<Vec<_>>(), [0x1008, 0x5008]);
    assert_eq!(history[0].to.unwrap().0, moments[1] - Synthetic::QUIET);
    let objects = moments.iter().map(|&moment| {
        let owners = trace.owners_at(address, Duration::from_nanos(moment)).unwrap().tenures;
        let name = |tenure: &Tenure| match tenure.is_former {
            true => format!("formerly {}", tenure.vaddr),
            false => trace.catalogue().object_name(tenure.object.unwrap()),
        };
        owners.iter().map(name).collect::<Vec<_>>().join(", ")
    });
    let (first, both) = ("formerly 0x1008", "formerly 0x1008, formerly 0x5008");
    assert_eq!(objects.collect::<Vec<_>>(), ["table 10", first, "table 11, formerly 0x1008", both]);
}

#[test]
fn a_live_trace_gets_the_answers_of_a_stored_one() {
    let mut history = History::random(6, 3000);
    history.machine.clock();
    let Synthetic { records, events, .. } = &history.machine;
    let folder = tempfile::tempdir().unwrap();
    let writer = Synthetic::create(folder.path()).unwrap();
    let (capture, look_ahead) = (Capture::open(folder.path()).unwrap(), Duration::from_millis(1));
    let mut live = Live::new(capture, Needs::OBJECTS, &Filter::default(), look_ahead).unwrap();
    let mut found = Vec::new();
    let mut advance = |found: &mut Vec<_>| {
        live.advance(&mut |batch| found.extend(batch.accesses().map(|it| answer(batch, &it))))
    };
    let mut events = events.chunks(events.len() / 40);
    for records in records.chunks(records.len() / 50) {
        writer.bus().write(records).unwrap();
        writer.bus().flush().unwrap();
        writer.events().write(events.next().unwrap_or_default()).unwrap();
        writer.events().flush().unwrap();
        while advance(&mut found).unwrap().has_read {}
    }
    assert!(found.len() > history.expected.len() * 3 / 4);
    writer.finish().unwrap();
    while !advance(&mut found).unwrap().has_ended {}
    assert_same(&found, &history.expected, "live");
}
