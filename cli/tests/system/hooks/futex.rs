use std::path::Path;

use hmtt_protocol::event::{Body, Event, KernelEvent};

use super::{HERE, events, facts};
use crate::support::{Case, Need, cases, compile, hmtt, succeeds};

const PAUSE_NS: u64 = 5_000_000;

pub fn cases() -> Vec<Case> {
    cases![a_futex_wait_has_its_address_thread_length_and_waker: [Need::Root]]
}

fn a_futex_wait_has_its_address_thread_length_and_waker(folder: &Path) {
    let program = compile::<&str>(folder, &format!("{HERE}/futex.c"), &[]);
    let capture = folder.join("capture");
    let mut record = hmtt();
    record.args(["record", "--heap", "off", "-o"]).arg(&capture).arg("--").arg(program);
    check(&succeeds(&mut record), &events(&capture));
}

/// Compares a capture of `futex.c` with what that has printed.
pub fn check(output: &str, events: &[Event]) {
    let facts = facts(output);
    let main = facts["main"][0][0] as u32;
    let waits = |address| -> Vec<_> {
        let waits = events.iter().filter_map(|event| match event.body {
            Body::Kernel(KernelEvent::FutexWait { vaddr, wait_ns, waker })
                if vaddr.0 == address =>
            {
                Some((event.pid, event.tid, wait_ns, waker))
            }
            _ => None,
        });
        waits.collect()
    };
    let wakes = |address| -> Vec<_> {
        let wakes = events.iter().filter_map(|event| match event.body {
            Body::Kernel(KernelEvent::FutexWake { vaddr, woken }) if vaddr.0 == address => {
                Some((event.tid, woken))
            }
            _ => None,
        });
        wakes.collect()
    };

    let expected =
        [("woken", PAUSE_NS, Some(main)), ("vectored", 0, Some(main)), ("timed", PAUSE_NS, None)];
    for (how, shortest, expected_waker) in expected {
        let [address, thread, longest] = facts[how][0][..] else { panic!("{output}") };
        let [(pid, tid, wait_ns, waker)] = waits(address)[..] else {
            panic!("{how}: {:?}", waits(address))
        };
        assert_eq!((pid, u64::from(tid), waker), (main, thread, expected_waker), "{how}");
        // The virtual card's time runs a little ahead of the guest's clock.
        let longest = longest + longest / 100;
        assert!((shortest..=longest).contains(&wait_ns), "{how}: {wait_ns} of {longest} ns");
    }
    assert_eq!(wakes(facts["wake"][0][0]), [(main, 1)]);
    assert_eq!(wakes(facts["woken"][0][0]), []);
    assert_eq!((waits(facts["idle"][0][0]), wakes(facts["idle"][0][0])), (vec![], vec![]));
}
