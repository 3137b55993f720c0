use std::path::Path;
use std::process::Command;

use hmtt_protocol::event::{LockKind, ProgramEvent};

use super::daemon::{build, now, trace};
use crate::support::{Case, cases};

pub fn cases() -> Vec<Case> {
    cases![each_kind_of_lock_tells_who_waited_for_whom]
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
