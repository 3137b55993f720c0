use std::path::Path;
use std::process::Command;

use hmtt_protocol::event::{LockKind, ProgramEvent};

use super::daemon::{build, now, trace};
use crate::support::{Case, cases};

pub fn cases() -> Vec<Case> {
    cases![each_kind_of_lock_tells_who_waited_for_whom, c11_locks_are_followed]
}

fn each_kind_of_lock_tells_who_waited_for_whom(folder: &Path) {
    let program = build(folder, "locks.c", &[]);
    let start = now();
    let recording = trace(folder, &mut Command::new(program));
    let end = now();
    let numbers: Vec<u64> =
        recording.output.split_whitespace().map(|it| it.parse().unwrap()).collect();
    let (main, waiter) = (numbers[0] as u32, numbers[1] as u32);
    let kinds =
        [LockKind::Mutex, LockKind::Read, LockKind::Write, LockKind::Spin, LockKind::Condition];

    for (&address, wanted) in numbers[2..].iter().zip(kinds) {
        let mut story = Vec::new();
        for (event, body) in &recording.events {
            match *body {
                ProgramEvent::Lock { vaddr, kind, wait_ns, holder, stack }
                    if vaddr.0 == address =>
                {
                    if wait_ns > 0 {
                        assert_eq!((kind, recording.function(stack)), (wanted, "wait_for_each"));
                        // Held for 10 ms after the wait began, by the program's own clock.
                        assert!(
                            wait_ns > 9_900_000
                                && event.time.0 - wait_ns > start.0
                                && event.time < end
                        );
                    }
                    story.push((event.tid, if wait_ns > 0 { "waited" } else { "took" }, holder));
                }
                ProgramEvent::Unlock { vaddr } if vaddr.0 == address => {
                    story.push((event.tid, "gave", None))
                }
                _ => {}
            }
        }
        if wanted == LockKind::Condition {
            assert_eq!(story, [(waiter, "waited", None)]);
        } else {
            assert_eq!(
                story,
                [(main, "took", None), (main, "gave", None), (waiter, "waited", Some(main))]
            );
        }
    }
}

fn c11_locks_are_followed(folder: &Path) {
    let recording = trace(folder, &mut Command::new(build(folder, "c11.c", &[])));
    let addresses: Vec<u64> =
        recording.output.split_whitespace().map(|it| it.parse().unwrap()).collect();
    let story = recording.events.iter().filter_map(|(event, body)| {
        let (vaddr, deed) = match *body {
            ProgramEvent::Lock { vaddr, kind: LockKind::Condition, .. } => (vaddr, "woke"),
            ProgramEvent::Lock { vaddr, .. } => (vaddr, "took"),
            ProgramEvent::Unlock { vaddr } => (vaddr, "gave"),
            _ => return None,
        };
        let who = if event.tid == event.pid { "main" } else { "other" };
        addresses.contains(&vaddr.0).then(|| format!("{who} {deed}"))
    });
    let expected = "other took, other gave, main took, main gave, main woke, main took, main gave, \
                    other took, other gave, main woke, main took, main gave, main took";
    assert_eq!(story.collect::<Vec<_>>().join(", "), expected);
}
