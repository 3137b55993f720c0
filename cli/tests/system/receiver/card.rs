use std::fs;
use std::path::Path;
use std::sync::{Arc, mpsc};

use hmtt_card::Ending;
use hmtt_protocol::event::{Body, CardRequest, Event, EventSink, ProgramEvent};
use hmtt_sync_user::ship::{self, Shipper};
use nix::sys::signal::Signal;

use super::rig::{LIMIT, Receiving, SEGMENT, events, records, ship, simulated_card, wait_until};
use crate::support::{Case, cases, fails, hmtt, json, succeeds};

pub fn cases() -> Vec<Case> {
    cases![
        both_streams_are_stored_across_many_laps_of_the_ring,
        a_receiver_that_is_held_up_counts_the_overrun,
        orders_reach_the_card_through_the_daemon_or_the_registers,
        an_interrupt_stops_the_card_and_keeps_its_last_records,
        the_card_command_writes_the_register_table,
    ]
}

fn both_streams_are_stored_across_many_laps_of_the_ring(folder: &Path) {
    for ending in [Ending::TopBit, Ending::ReturnToZero] {
        let folder = &folder.join(format!("{ending:?}"));
        let mut card = simulated_card(folder, 8);
        let receiving = Receiving::start(folder, &[]);
        assert!(card.await_receiver(LIMIT));
        let mut shipper = receiving.shipper();
        for step in 0..10 {
            let fed = (step + 1) * 41_000;
            card.feed(&records(step * 41_000..fed)).unwrap();
            ship(&mut shipper, step * 100..(step + 1) * 100).unwrap();
            receiving.await_stored(fed * 6 / SEGMENT * SEGMENT / 6, 0);
        }
        shipper.finish().unwrap();
        wait_until("the card is told to stop", || card.is_stopped());
        card.finish(ending);
        let (stored, said) = receiving.end(true);
        assert_eq!((stored.prefixes(), stored.is_finished()), ((410_000, 1000), true));
        assert!(said.contains("410,000 records (0 lost), 1,000 events (0 lost)"), "{said}");
        assert!(said.contains("B free") && stored.capture.manifest().cycle_ns == 2.5);
    }
}

fn a_receiver_that_is_held_up_counts_the_overrun(folder: &Path) {
    let mut card = simulated_card(folder, 8);
    let receiving = Receiving::start(folder, &[]);
    let fed = records(0..260_000);
    card.feed(&fed[..30_000]).unwrap();
    card.publish();
    receiving.await_stored(30_000, 0);
    receiving.signal(Signal::SIGSTOP);
    card.feed(&fed[30_000..]).unwrap();
    card.finish(Ending::TopBit);
    receiving.signal(Signal::SIGCONT);

    let (stored, _) = receiving.end(true);
    let (mut kept, mut next) = (stored.records.iter(), 0);
    for block in stored.capture.bus_blocks() {
        next += block.lost_before as usize;
        let expected = &fed[next..][..block.count as usize];
        assert!(expected.iter().all(|record| record.word == kept.next().unwrap().word));
        next += expected.len();
    }
    assert!(next == fed.len() && stored.capture.lost_records() > 0);
    assert!(stored.notes().contains("overtook the receiver"));
}

fn orders_reach_the_card_through_the_daemon_or_the_registers(folder: &Path) {
    let mut card = simulated_card(folder, 8);
    let mut receiving = Receiving::start(folder, &[]);
    let (window, commands) = mpsc::channel();
    let control = Arc::new(move |request| window.send(request).unwrap());
    let options = ship::Options { card: Some(control), ..receiving.shipping() };
    let mut shipper = Shipper::connect(options).unwrap();
    assert_eq!(commands.try_recv(), Ok(CardRequest::Start));
    for (order, request) in [("Pause\r", CardRequest::Pause), (" start", CardRequest::Start)] {
        receiving.order(order);
        assert_eq!(commands.recv_timeout(LIMIT), Ok(request));
    }
    let body = Body::Program(ProgramEvent::Card(CardRequest::Pause));
    shipper.send(&mut [Event { body, ..events(0..1).remove(0) }]).unwrap();
    assert_eq!(commands.try_recv(), Ok(CardRequest::Pause));

    receiving.order("faster");
    receiving.await_line("none of start, pause, stop");
    receiving.order("filter 5G..0X180000000");
    receiving.await_line("0x140000000..0x180000000");
    let mut fed = records(0..5000);
    card.feed(&fed).unwrap();
    receiving.order("stop");
    wait_until("the card is told to stop", || card.is_stopped());
    card.finish(Ending::TopBit);
    shipper.finish().unwrap();
    fed.retain(|record| (5 << 30..6 << 30).contains(&record.address().0));
    let (stored, _) = receiving.end(true);
    assert!(stored.records == fed && stored.is_finished() && stored.notes().contains("filter"));
}

fn an_interrupt_stops_the_card_and_keeps_its_last_records(folder: &Path) {
    let mut card = simulated_card(folder, 8);
    let receiving = Receiving::start(folder, &[]);
    card.feed(&records(0..20_000)).unwrap();
    receiving.signal(Signal::SIGINT);
    wait_until("the card is told to stop", || card.is_stopped());
    card.finish(Ending::ReturnToZero);
    let (stored, _) = receiving.end(true);
    assert_eq!((stored.prefixes(), stored.is_finished()), ((20_000, 0), true));
    assert!(stored.notes().contains("No daemon"));
}

fn the_card_command_writes_the_register_table(folder: &Path) {
    let mut card = simulated_card(folder, 8);
    let command = |arguments: &[&str]| {
        let mut command = hmtt();
        command.env("XDG_CONFIG_HOME", folder).arg("card").args(arguments);
        command
    };
    let register = |offset: usize| {
        let bytes = fs::read(folder.join("hmtt/registers")).unwrap();
        u64::from_le_bytes(bytes[offset..offset + 8].try_into().unwrap())
    };
    succeeds(&mut command(&["configure", "--filter", "1G..8G"]));
    let table = [
        (0x0, 0),
        (0x100, 0x1000f),
        (0x1400, 61 << 30 >> 6),
        (0x1500, ((61 << 30) + (1 << 20)) >> 6),
        (0x1600, 1 << 30 >> 6),
        (0x1700, (6 << 30 >> 6) - 1),
        (0x2000, 0x14_0010_0000),
        (0x2100, 8 * SEGMENT),
        (0x2200, 0x14_0000_0000),
        (0x2300, SEGMENT),
        (0x4000, 0),
    ];
    assert_eq!(table.map(|(offset, _)| (offset, register(offset))), table);

    assert_eq!(json(&mut command(&["status"]))["state"], "waiting");
    card.feed(&records(0..12_000)).unwrap();
    assert_eq!(json(&mut command(&["status"]))["offset"], SEGMENT);
    succeeds(&mut command(&["stop"]));
    assert_eq!(register(0x4000), 2);
    card.finish(Ending::TopBit);
    assert!(succeeds(&mut command(&["status"])).starts_with("ended, at byte 72,000"));

    fs::remove_file(folder.join("hmtt/commands")).unwrap();
    assert!(fails(&mut command(&["start"])).contains("on the machine under test"));
    assert!(fails(&mut command(&["status", "--card", "absent.toml"])).contains("absent.toml"));
}
