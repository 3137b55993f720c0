use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use hmtt_annotate::synthetic::Synthetic;
use hmtt_capture::{CardKind, Manifest, Writer};
use hmtt_watch::{News, Status};

use crate::{FRAME, vault, watch};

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
        watch(&path, rules, &mut |news| {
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
