use hmtt_analysis::sharing_across;
use hmtt_protocol::event::{Body, KernelEvent, Mapping, Origin, ProgramEvent};
use hmtt_protocol::{Nanos, VirtAddr};

use super::*;

const BUFFER: u64 = 16 * MIB;

fn edges(result: &Value, kind: &str) -> Vec<(String, String, u64)> {
    let tid = |party: &Value| party.to_string().replace(|c: char| !c.is_ascii_digit(), "");
    let edges = result["edges"].as_array().unwrap().iter().filter(|edge| edge["kind"] == kind);
    edges
        .map(|edge| (tid(&edge["from"]), tid(&edge["to"]), edge["count"].as_u64().unwrap()))
        .collect()
}

fn edge(from: u32, to: u32, count: u64) -> (String, String, u64) {
    (from.to_string(), to.to_string(), count)
}

fn message(machine: &mut Synthetic, task: Task, is_send: bool, channel: &str, message: u64) {
    let (channel, bytes) = (machine.name(channel), 100);
    let event = match is_send {
        true => ProgramEvent::Send { channel, message, bytes },
        false => ProgramEvent::Receive { channel, message, bytes },
    };
    machine.program(task, event);
}

#[test]
fn written_lines_link_threads_and_lines_only_read_do_not() {
    let mut machine = Synthetic::default();
    let task = machine.process(10, "program");
    object(&mut machine, task, "queue", BUFFER, 16_384);
    machine.run(0, task.thread(11));
    sweep(&mut machine, BUFFER, 16_384, 1);
    machine.run(0, task.thread(12));
    lines(BUFFER, 6400).for_each(|line| machine.write(line));
    sweep(&mut machine, BUFFER, 16_384, 2);
    machine.run(0, task.thread(13));
    sweep(&mut machine, BUFFER, 16_384, 1);
    let wait = KernelEvent::FutexWait { vaddr: VirtAddr(8), wait_ns: 5, waker: Some(12) };
    machine.kernel(task.thread(13), wait);
    let result = ask(&machine, "sharing");
    assert_eq!(edges(&result, "memory"), [edge(11, 12, 100)]);
    assert_eq!(edges(&result, "futex wake"), [edge(12, 13, 1)]);
    assert_eq!(row(&result["objects"], "object", "queue")["bytes_received"], 6400);
}

#[test]
fn a_frame_that_changes_owner_links_nobody() {
    let mut machine = Synthetic::default();
    let first = machine.process(10, "first");
    machine.map(first, VIRTUAL, BUFFER, 4096);
    sweep(&mut machine, BUFFER, 4096, 1);
    lines(BUFFER, 4096).for_each(|line| machine.write(line));
    machine.unmap(first, VIRTUAL, BUFFER, 4096);
    let second = machine.process(11, "second");
    machine.map_from(second, VIRTUAL, BUFFER, 4096, Origin::Fresh);
    sweep(&mut machine, BUFFER, 4096, 1);
    assert_eq!(ask(&machine, "sharing")["edges"], serde_json::json!([]));
}

#[test]
fn a_writable_shared_mapping_links_processes_and_a_library_does_not() {
    for (writable, expected) in [(true, vec![edge(10, 11, 2)]), (false, vec![])] {
        let mut machine = Synthetic::default();
        for pid in [10, 11] {
            let task = machine.process(pid, "program");
            let mapping = Box::new(Mapping {
                name: "/file".into(),
                shared: true,
                writable,
                ..Mapping::default()
            });
            let (space, vaddr) = (task.space, VirtAddr(VIRTUAL));
            machine.kernel(task, KernelEvent::Mapping { space, vaddr, size: 8192, mapping });
            machine.map_from(task, VIRTUAL, BUFFER, 8192, Origin::File);
        }
        assert_eq!(edges(&ask(&machine, "sharing"), "shared mapping"), expected);
    }
}

#[test]
fn a_message_reaches_each_of_its_receivers() {
    let mut machine = Synthetic::default();
    let [sender, one, other] = [10, 11, 12].map(|pid| machine.process(pid, "program"));
    for _ in 0..2 {
        message(&mut machine, sender, true, "jobs", 1);
        message(&mut machine, one, false, "jobs", 1);
        message(&mut machine, other, false, "jobs", 1);
    }
    message(&mut machine, sender, true, "logs", 1);
    let result = ask(&machine, "sharing");
    assert_eq!(edges(&result, "message"), [edge(10, 11, 2), edge(10, 12, 2)]);
    assert_eq!(result["edges"][0]["mean_latency_ns"], 4 * Synthetic::QUIET);
    assert_eq!([&result["unmatched_sends"], &result["unmatched_receives"]], [1, 0]);
}

/// Machines in a chain, whose cycles are the true time. Each clock has an offset and a drift.
fn chain(clocks: &[(i64, f64)], delays: [u64; 2], both_ways: bool) -> Value {
    let mut random = fastrand::Rng::with_seed(1);
    let mut machines: Vec<Synthetic> = clocks.iter().map(|_| Synthetic::default()).collect();
    let tasks: Vec<Task> = machines.iter_mut().map(|machine| machine.process(10, "node")).collect();
    let (mut now, mut number) = (0, 0);
    for round in 0..100 {
        now = now.max(100_000 + round * 10_000_000);
        for near in 0..clocks.len() - 1 {
            for (from, to, delay) in [(near, near + 1, delays[0]), (near + 1, near, delays[1])] {
                number += 1;
                for (end, step) in [(from, 10_000), (to, delay + random.u64(..delay))] {
                    now += step;
                    machines[end].cycle = now;
                    if both_ways || from < to {
                        message(&mut machines[end], tasks[end], end == from, "ring", number);
                    }
                }
            }
        }
    }
    let open = |(index, (machine, &(offset, drift))): (usize, (&mut Synthetic, &(i64, f64)))| {
        machine.clock();
        for event in &mut machine.events {
            let since_middle = (event.time.0 - Synthetic::EPOCH) as f64 - now as f64 / 2.0;
            event.time = Nanos(event.time.0.saturating_add_signed((since_middle * drift) as i64));
            if let Body::Kernel(KernelEvent::Session(session)) = &mut event.body {
                session.unix_offset_ns = 1_800_000_000_000_000_000 + offset;
            }
        }
        (format!("m{index}"), machine.trace(&Options::default()).unwrap())
    };
    let captures: Vec<_> = machines.iter_mut().zip(clocks).enumerate().map(open).collect();
    serde_json::to_value(sharing_across(&captures, Grouping::Objects).unwrap().0).unwrap()
}

#[test]
fn the_true_offset_lies_within_the_stated_error() {
    let clocks = [(0, 0.0), (-7_000_000_000, 200e-6), (3_000_000, -80e-6)];
    // Unequal ways are what no exchange of messages can see.
    for delays in [[20_000, 20_000], [10_000, 60_000]] {
        let result = chain(&clocks, delays, true);
        assert_eq!([&result["messages"], &result["unmatched_receives"]], [400, 0]);
        for (hops, (offset, _)) in (1..).zip(&clocks[1..]) {
            let clock = &result["clocks"][hops - 1];
            let error = clock["error_ns"].as_u64().unwrap();
            assert!(clock["ahead_ns"].as_i64().unwrap().abs_diff(*offset) <= error, "{clock}");
            assert!(error < hops as u64 * (delays[0] + delays[1]) * 6 / 10, "{clock}");
        }
        let out = row(&result["edges"], "from", "m0");
        let miss = out["mean_latency_ns"].as_f64().unwrap() - 1.5 * delays[0] as f64;
        assert!(miss.abs() <= out["error_ns"].as_f64().unwrap(), "{out}");
    }
}

#[test]
fn messages_one_way_align_no_clock() {
    let result = chain(&[(0, 0.0), (5_000_000, 0.0)], [20_000; 2], false);
    assert_eq!(result["edges"][0]["count"], 100);
    assert!(
        result["clocks"][0]["ahead_ns"].is_null()
            && result["edges"][0]["mean_latency_ns"].is_null()
    );
}
