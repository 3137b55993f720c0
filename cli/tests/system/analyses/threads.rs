//! The analyses of how threads and processes get on with each other.

use hmtt_annotate::synthetic::{Synthetic, Task};
use hmtt_protocol::event::{Birth, DmaAction, DmaDirection, KernelEvent};
use hmtt_protocol::{PhysAddr, SpaceId, VirtAddr};

use super::*;
use crate::support::HMTT;

pub fn the_holder_blocks_the_waiter_and_the_inversion_is_found(folder: &Path) {
    let traced = Traced::new(folder, "locks", &[]);
    let text = succeeds(hmtt().args(["analyze", "locks"]).arg(&traced.capture));
    assert!(text.contains("Lost: 0 events") && !text.contains("0 accesses"), "{text}");
    let result = traced.analyze(&[]);
    let queue = row(&result["locks"], "lock", "queue");
    assert_eq!([&queue["acquisitions"], &queue["contended"]], [20, 10]);
    assert_within(queue, "wait_ns", 20e6..=f64::MAX);
    assert_within(queue, "hold_ns", 20e6..=f64::MAX);
    assert_eq!(row(&result["sites"], "site", "wait_in_line (locks.c:")["contended"], 10);
    let blocking = row(&result["blocking"], "holder", "holder");
    assert_eq!(blocking, row(&result["blocking"], "waiter", "waiter"));
    assert_eq!(blocking["waits"], 10);

    let turns = rows(&result["sequence"], "lock", "queue");
    let turns: Vec<&str> =
        turns.iter().map(|turn| &turn["thread"].as_str().unwrap()[..6]).collect();
    assert_eq!(turns, ["holder", "waiter"].repeat(10));
    assert_eq!([&result["inversion_count"], &result["possible_deadlocks"]], [1, 1]);
    assert_eq!(row(&result["inversions"], "thread", "holder")["took"], "journal");
    assert_eq!(row(&result["inversions"], "thread", "waiter")["took"], "accounts");
}

pub fn the_producer_talks_to_the_consumer_and_the_loner_to_nobody(folder: &Path) {
    let result = Traced::new(folder, "sharing", &[]).analyze(&[]);
    let mut forward = rows(&result["edges"], "from", "producer");
    forward.retain(|edge| edge["to"].as_str().unwrap().starts_with("consumer"));
    let forward = Value::from_iter(forward.into_iter().cloned());
    assert_near(row(&forward, "kind", "memory"), "bytes", 4.0 * MIB, 0.001);
    assert_eq!(row(&forward, "kind", "futex wake")["count"], 4);
    assert_eq!(row(&forward, "kind", "message")["count"], 4);
    assert_near(object(&result, "parcel"), "bytes_received", 4.0 * MIB, 0.001);
    // The memory and the messages each carry the 4 MiB.
    assert_near(row(&result["processes"], "process", "producer"), "bytes_out", 8.0 * MIB, 0.001);
    assert_near(row(&result["processes"], "process", "consumer"), "bytes_in", 8.0 * MIB, 0.001);
    // All three read a few lines that their parent wrote.
    for (own, other) in [("from", "to"), ("to", "from")] {
        for edge in rows(&result["edges"], own, "loner") {
            assert!(edge[other].as_str().unwrap().starts_with("sharing"), "{edge}");
        }
    }
}

pub fn a_child_is_charged_for_its_use_of_an_inherited_object(folder: &Path) {
    let (vaddr, frame, table) = (0x4000_0000, 0x20_0000, 0x10_0000);
    let mut machine = Synthetic::new(1);
    let parent = machine.process(10, "parent");
    machine.map(parent, vaddr, frame, 4096);
    machine.name_range(parent, vaddr, 4096, "heirloom");
    machine.read(frame);
    let child = Task { space: SpaceId(1000), pid: 11, tid: 11 };
    let (space, name, cause) = (child.space, "child".into(), Birth::Fork);
    machine
        .kernel(child, KernelEvent::ProcessStart { space, parent: 10, name, cause, tracer: false });
    let (paddr, covered) = (PhysAddr(table), VirtAddr(vaddr));
    machine.kernel(child, KernelEvent::PageTable { space, paddr, vaddr: covered, level: 1 });
    machine.map(child, vaddr, frame, 4096);
    machine.run(0, child);
    for _ in 0..7 {
        machine.dma(DmaAction::Map, DmaDirection::FromDevice, frame, 4096);
        machine.dma(DmaAction::Unmap, DmaDirection::FromDevice, frame, 4096);
        machine.read(table);
        machine.read(frame);
    }
    machine.save(&folder.join("capture")).unwrap();

    for (question, column, of_parent) in [
        ("rows --page-policy closed", "empty", 1),
        ("cache", "misses", 1),
        ("tlb", "walks", 0),
        ("dma", "first_touches", 0),
        ("power", "reads", 1),
        ("placement", "reads", 1),
        ("phases", "reads", 1),
    ] {
        let mut analyze = hmtt();
        let result =
            json(analyze.arg("analyze").args(question.split(' ')).arg(folder.join("capture")));
        assert_eq!(row(&result["processes"], "process", "child")[column], 7, "{question}");
        assert_eq!(object(&result, "heirloom")[column], 7 + of_parent, "{question}");
    }
}

pub fn two_captures_of_one_clock_are_no_further_apart_than_stated(folder: &Path) {
    build(folder, "messages");
    let script = r#"mkfifo /dev/shm/replies
        "$0" record --heap off -o client -- ./messages client </dev/shm/replies |
            "$0" record --heap off -o server -- ./messages server >/dev/shm/replies"#;
    succeeds(hmtt().current_dir(folder).args(["boot", "--", "sh", "-c", script, HMTT]));
    let result = json(hmtt().current_dir(folder).args(["analyze", "sharing", "client", "server"]));
    for (from, bytes) in [("client", 1600), ("server", 51_200)] {
        let edge = row(&result["edges"], "from", from);
        assert_eq!([&edge["count"], &edge["bytes"]], [100, bytes]);
    }
    let error = result["clocks"][0]["error_ns"].as_f64().unwrap();
    assert_within(&result["clocks"][0], "ahead_ns", -error..=error);
}
