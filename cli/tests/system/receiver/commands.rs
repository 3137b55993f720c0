//! A lab with the command at both ends: `card`, `card simulate`, `record --to` and `receive`.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use hmtt_capture::classic::{Layout, Writer};
use hmtt_card::{Config, Ending, Simulator};
use hmtt_protocol::packed::{Hole, Packed, Packer};
use nix::sys::signal::Signal;

use super::rig::{Receiving, records, simulated_card, wait_until};
use crate::support::{Case, Need, cases, compile, hmtt, json, succeeds};

const CARD: [&str; 2] = ["--card", "hmtt/card.toml"];

pub fn cases() -> Vec<Case> {
    cases![
        each_order_to_the_card_reads_its_own_line,
        the_simulated_card_replays_a_trace_as_told,
        a_replayed_trace_meets_the_filter,
        a_filter_that_is_set_during_a_replay_keeps_times_and_losses,
        a_receiver_sets_the_filter_that_it_is_given,
        the_daemon_starts_the_card_unless_the_receiver_is_paused: [Need::Root],
        the_daemon_spools_where_and_as_much_as_told_and_then_gives_up: [Need::Root],
        the_doctor_looks_at_the_card_that_is_named: [Need::Root],
    ]
}

/// It finds no card and no keys unless a flag names them.
fn in_folder(folder: &Path, words: &str) -> Command {
    let mut command = hmtt();
    command.current_dir(folder).env("XDG_CONFIG_HOME", folder.join("absent"));
    command.args(words.split(' '));
    command
}

fn spy(folder: &Path) -> PathBuf {
    let window = format!("-DCOMMAND_WINDOW={}", Simulator::config().command_window);
    compile(folder, "cli/tests/system/receiver/window_spy.c", &["-shared", "-fPIC", &window])
}

/// Which line of the command window a command that must succeed reads first.
fn line_read(command: &mut Command, spy: &Path) -> Option<u32> {
    let output = command.env("LD_PRELOAD", spy).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let said = String::from_utf8_lossy(&output.stderr);
    said.lines().find_map(|line| line.strip_prefix("the card sees line ")?.parse().ok())
}

fn each_order_to_the_card_reads_its_own_line(folder: &Path) {
    let (card, spy) = (simulated_card(folder, 8), spy(folder));
    succeeds(in_folder(folder, "card configure").args(CARD));
    assert!(card.await_receiver(Duration::ZERO));
    // The machine under test has no registers.
    fs::remove_file(folder.join("hmtt/registers")).unwrap();
    for (order, line) in
        [("start", 1), ("stop", 2), ("pause", 3), ("reset", 4), ("reset --hard", 5)]
    {
        let mut command = in_folder(folder, &format!("card {order}"));
        assert_eq!(line_read(command.args(CARD), &spy), Some(line), "{order}");
    }
}

fn the_simulated_card_replays_a_trace_as_told(folder: &Path) {
    let mut writer = Writer::create(folder.join("x.trace"), Layout::DDR3).unwrap();
    // With the tags at either end, that is one round of the sequence numbers.
    records(0..254).into_iter().try_for_each(|record| writer.access(record)).unwrap();
    writer.finish().unwrap();
    let shape = "--ring 1M --segment 128K --total 600000 --rate 2000000";
    for (name, ending) in [("new", None), ("old", Some("--older"))] {
        let (folder, began) = (&folder.join(name), Instant::now());
        fs::create_dir_all(folder.join("hmtt")).unwrap();
        let mut simulate = in_folder(folder, &format!("card simulate ../x.trace {shape}"));
        let mut card = simulate.args(CARD).args(ending).stderr(Stdio::null()).spawn().unwrap();
        wait_until("the card is there", || folder.join(CARD[1]).exists());
        let (stored, _) = Receiving::start(folder, &[]).end(true);
        assert!(card.wait().unwrap().success());
        assert!(began.elapsed() >= Duration::from_millis(300));

        let config = Config::read(&folder.join(CARD[1])).unwrap();
        assert_eq!((config.ring_size, config.segment_size), (1 << 20, 128 << 10));
        assert_eq!((stored.records.len(), stored.capture.lost_records()), (100_000, 0));
        let last_lap = stored.records[256 * 389 + 1..].iter().map(|record| record.word);
        assert!(records(0..254).iter().zip(last_lap).all(|(fed, word)| fed.word == word));
        let mut status = [0; 8];
        File::open(config.memory).unwrap().read_exact_at(&mut status, 0).unwrap();
        assert_eq!(status == [0; 8], ending.is_some());
    }
}

fn a_replayed_trace_meets_the_filter(folder: &Path) {
    let (mut writer, mut fed) =
        (Writer::create(folder.join("x.trace"), Layout::DDR3).unwrap(), records(0..5000));
    fed.iter().try_for_each(|record| writer.access(*record)).unwrap();
    writer.finish().unwrap();
    fs::create_dir(folder.join("hmtt")).unwrap();
    let mut simulate = in_folder(folder, "card simulate x.trace --ring 1M --segment 128K");
    let mut card = simulate.args(CARD).stderr(Stdio::null()).spawn().unwrap();
    wait_until("the card is there", || folder.join(CARD[1]).exists());
    let (stored, _) = Receiving::start(folder, &["--filter", "5G..6G"]).end(true);
    assert!(card.wait().unwrap().success());
    fed.retain(|record| (5 << 30..6 << 30).contains(&record.address().0));
    assert!(stored.records == fed && stored.capture.lost_records() == 0);
}

fn a_filter_that_is_set_during_a_replay_keeps_times_and_losses(folder: &Path) {
    let (mut packer, mut bytes) = (Packer::new(Hole::CLASSIC), Vec::new());
    let mut fed = records(0..3000);
    for (number, record) in fed.iter().enumerate() {
        packer.skip(if number == 2000 { 7 } else { 0 });
        packer.pack(*record, |packed| bytes.extend(packed.to_bytes())).unwrap();
    }
    let (before, after) = bytes.split_at(1000 * Packed::SIZE);
    let mut card = simulated_card(folder, 8);
    let mut receiving = Receiving::start(folder, &[]);
    card.replay(before).unwrap();
    receiving.order("filter 5G..6G");
    receiving.await_line("0x140000000..0x180000000");
    after.chunks(500 * Packed::SIZE).for_each(|part| card.replay(part).unwrap());
    card.finish(Ending::TopBit);
    let (stored, _) = receiving.end(true);
    let later = fed.split_off(1000).into_iter();
    fed.extend(later.filter(|record| (5 << 30..6 << 30).contains(&record.address().0)));
    assert!(stored.records == fed);
    assert_eq!(stored.capture.lost_records(), 7);
}

fn a_receiver_sets_the_filter_that_it_is_given(folder: &Path) {
    let mut card = simulated_card(folder, 8);
    let receiving = Receiving::start(folder, &["--filter", "5G..6G"]);
    let mut fed = records(0..5000);
    card.feed(&fed).unwrap();
    card.finish(Ending::TopBit);
    fed.retain(|record| (5 << 30..6 << 30).contains(&record.address().0));
    let (stored, _) = receiving.end(true);
    assert!(stored.records == fed && stored.notes().contains("0x140000000..0x180000000"));
}

fn the_daemon_starts_the_card_unless_the_receiver_is_paused(folder: &Path) {
    let spy = spy(folder);
    for (name, flags, line) in [("usual", &[][..], Some(1)), ("paused", &["--paused"], None)] {
        let folder = &folder.join(name);
        let card = simulated_card(folder, 8);
        let receiving = Receiving::start(folder, flags);
        let mut record = in_folder(folder, "record --heap off --keys hmtt/daemon.pem");
        record.args(CARD).args(["--to", &receiving.address, "--", "true"]);
        assert_eq!(line_read(&mut record, &spy), line, "{name}");
        wait_until("the card is told to stop", || card.is_stopped());
        card.finish(Ending::TopBit);
        let (stored, _) = receiving.end(true);
        assert!(stored.is_finished() && !stored.events.is_empty());
        assert_eq!(stored.capture.manifest().command, ["true"]);
    }
}

fn the_daemon_spools_where_and_as_much_as_told_and_then_gives_up(folder: &Path) {
    compile::<&str>(folder, "xtask/src/bench/allocations.c", &[]);
    fs::create_dir(folder.join("spool")).unwrap();
    let receiving = Receiving::start(folder, &[]);
    let mut record =
        in_folder(folder, "record --keys hmtt --spool 1M --spool-dir spool --patience 0.2s");
    record.args([
        "--to",
        &receiving.address,
        "--",
        "sh",
        "-c",
        "echo; read _; ./allocations && echo done",
    ]);
    record.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut daemon = record.spawn().unwrap();
    let mut printed = BufReader::new(daemon.stdout.take().unwrap()).lines();
    printed.next().unwrap().unwrap();

    // The file has no name, so only a descriptor keeps it.
    let descriptors = fs::read_dir(format!("/proc/{}/fd", daemon.id())).unwrap().flatten();
    let is_spool =
        |link: &PathBuf| link.read_link().is_ok_and(|file| file.starts_with(folder.join("spool")));
    let spool = File::open(descriptors.map(|entry| entry.path()).find(is_spool).unwrap()).unwrap();
    receiving.signal(Signal::SIGSTOP);
    writeln!(daemon.stdin.as_ref().unwrap()).unwrap();

    let output = daemon.wait_with_output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(said.contains("nothing for 200ms") && said.contains("were not delivered"), "{said}");
    assert_eq!(
        (output.status.code(), printed.next().unwrap().unwrap()),
        (Some(125), "done".into())
    );
    assert!((1..=1 << 20).contains(&spool.metadata().unwrap().len()));
}

fn the_doctor_looks_at_the_card_that_is_named(folder: &Path) {
    simulated_card(folder, 8);
    let card = &json(in_folder(folder, "doctor").args(CARD))["card"];
    assert_eq!(card["finding"], "the receiver's end is at hmtt/registers");
}
