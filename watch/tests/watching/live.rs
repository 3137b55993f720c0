use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use hmtt_annotate::Filter;
use hmtt_annotate::synthetic::Synthetic;
use hmtt_capture::{CardKind, Manifest, Writer};
use hmtt_protocol::event::{CardRequest, ProgramEvent};
use hmtt_watch::{News, Status};

use crate::{FRAME, KEY, PAGE, vault, watch};

/// Stores what has been played, with enough clock markers after it for the watcher to judge it.
fn deliver(machine: &mut Synthetic, writer: &Writer) {
    for _ in 0..10 {
        machine.wait(1_000_000);
        machine.clock();
    }
    writer.bus().write(&std::mem::take(&mut machine.records)).unwrap();
    writer.bus().flush().unwrap();
    writer.events().write(&std::mem::take(&mut machine.events)).unwrap();
    writer.events().flush().unwrap();
}

fn next<T>(news: &Receiver<News>, wanted: impl Fn(News) -> Option<T>) -> T {
    (0..240).find_map(|_| wanted(news.recv_timeout(Duration::from_secs(60)).unwrap())).unwrap()
}

fn status(news: &Receiver<News>, wanted: fn(&Status) -> bool) -> Box<Status> {
    next(news, |news| {
        if let News::Status(status) = news { Some(status).filter(|it| wanted(it)) } else { None }
    })
}

/// Each alert costs the watcher `delay`.
fn follow(rules: &'static str, delay: Duration) -> (tempfile::TempDir, Writer, Receiver<News>) {
    let folder = tempfile::tempdir().unwrap();
    let writer = Writer::create(folder.path(), Manifest::new(CardKind::Real)).unwrap();
    let (path, (sender, news)) = (folder.path().to_owned(), mpsc::channel());
    std::thread::spawn(move || {
        watch(&path, rules, (Filter::default(), true), &mut |news| {
            std::thread::sleep(if matches!(news, News::Alert(_)) { delay } else { Duration::ZERO });
            sender.send(news).unwrap();
        });
    });
    status(&news, |status| status.live);
    (folder, writer, news)
}

#[test]
fn an_alert_comes_while_the_capture_is_still_written() {
    let (_folder, writer, news) = follow("", Duration::ZERO);
    let (mut machine, _) = vault(1);
    (0..3).for_each(|line| machine.read(FRAME + 64 * line));
    deliver(&mut machine, &writer);
    writer.bus().lose(5).unwrap();
    machine.process(20, "spy");
    machine.read(FRAME);
    deliver(&mut machine, &writer);
    let alert = next(&news, |news| if let News::Alert(alert) = news { Some(alert) } else { None });
    assert_eq!(alert.message, "the kernel, for spy (20) read key");

    writer.finish().unwrap();
    let last = status(&news, |status| status.ended);
    assert_eq!((last.trust.accesses, last.trust.lost_records, last.trust.finished), (4, 5, true));
    assert_eq!((&*last.processes[0].name, last.processes[0].all), ("vault", [4, 0]));
}

#[test]
fn a_slow_watcher_says_so_and_misses_nothing() {
    let (_folder, writer, news) = follow("repeat_after = 0", Duration::from_millis(100));
    let (mut machine, _) = vault(1);
    machine.process(20, "spy");
    for _ in 0..20 {
        machine.read(FRAME);
        (0..20_000).for_each(|line| machine.read((1 << 30) + 64 * line));
        deliver(&mut machine, &writer);
    }
    writer.finish().unwrap();
    assert!(status(&news, |status| status.behind.is_some()).behind > Some(0));
    let last = status(&news, |status| status.ended);
    assert_eq!((last.alerts, last.trust.accesses, last.trust.lost_records), (20, 20 * 20_001, 0));
}

#[test]
fn missing_events_are_counted_and_leave_no_alert_certain() {
    let (_folder, writer, news) = follow("", Duration::ZERO);
    let (mut machine, vault) = vault(1);
    let next_owner = machine.process(20, "next");
    deliver(&mut machine, &writer);
    machine.unmap(vault, KEY, FRAME, PAGE);
    machine.map(next_owner, 0x9000, FRAME, PAGE);
    writer.events().lose(machine.events.drain(..).count() as u64).unwrap();
    machine.clock();
    machine.read(FRAME);
    deliver(&mut machine, &writer);
    let alert = next(&news, |news| if let News::Alert(alert) = news { Some(alert) } else { None });
    assert_eq!((&*alert.message, alert.certain), ("someone unknown read key", false));
    assert!(alert.doubts.contains(&"events were lost, so the memory may have gone"));
    writer.finish().unwrap();
    assert_eq!(status(&news, |status| status.ended).trust.lost_events, 2);
}

#[test]
fn an_object_keeps_its_name_after_the_catalogue_has_forgotten_its_like() {
    let (_folder, writer, news) = follow("", Duration::ZERO);
    let (mut machine, vault) = vault(1);
    let stack = machine.stack(&["brief"]);
    machine.alloc(vault, KEY, 64, stack);
    machine.read(FRAME);
    machine.free(vault, KEY);
    // The line crosses the bus, so that the annotator itself is done with the object.
    machine.read(FRAME);
    for _ in 0..140_000 {
        machine.alloc(vault, 0x9000, 64, stack);
    }
    deliver(&mut machine, &writer);
    status(&news, |status| status.time_ns > 280_000_000);
    writer.finish().unwrap();
    let last = status(&news, |status| status.ended);
    assert!(last.objects.iter().any(|row| row.name == "brief (brief.c:1), 64 bytes at 0x50000000"));
}

#[test]
fn a_pause_is_left_out_of_the_rates() {
    let (_folder, writer, news) = follow("", Duration::ZERO);
    let (mut machine, vault) = vault(1);
    machine.program(vault, ProgramEvent::Card(CardRequest::Pause));
    machine.wait(50_000_000 - 2 * Synthetic::QUIET);
    machine.program(vault, ProgramEvent::Card(CardRequest::Start));
    deliver(&mut machine, &writer);
    writer.finish().unwrap();
    let last = status(&news, |status| status.ended);
    assert_eq!((last.watched_ns - last.counted_ns, last.trust.paused_ns), (50_000_000, 50_000_000));
}
