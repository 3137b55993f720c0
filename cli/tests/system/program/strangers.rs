//! Whom the daemon serves and obeys.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use hmtt_protocol::event::{Body, KernelEvent, ProgramEvent};

use super::daemon::build;
use crate::hooks::events;
use crate::support::{Case, HMTT, Need, cases, hmtt, succeeds};

pub fn cases() -> Vec<Case> {
    cases![
        a_program_with_the_released_library_still_records: [Need::Root],
        only_followed_processes_get_rings_and_only_root_commands_the_card: [Need::Guest("6.1"), Need::Seconds(90)],
    ]
}

/// The numbers of regions, of commands for the card, and of notices that one was ignored.
fn taken(capture: &Path) -> [usize; 3] {
    let mut counts = [0; 3];
    for event in events(capture) {
        match event.body {
            Body::Program(ProgramEvent::RegionBegin { .. }) => counts[0] += 1,
            Body::Program(ProgramEvent::Card(_)) => counts[1] += 1,
            Body::Kernel(KernelEvent::Notice { text }) if text.contains("card") => counts[2] += 1,
            _ => {}
        }
    }
    counts
}

fn a_program_with_the_released_library_still_records(folder: &Path) {
    let program = build(folder, "released.c", &["-static"]);
    let mut record = hmtt();
    record.args(["record", "-o"]).arg(folder.join("cap")).arg("--").arg(program);
    assert_eq!(succeeds(&mut record), "served\n");
    assert_eq!(taken(&folder.join("cap")), [1, 1, 0]);
}

/// The target waits at a FIFO, and then becomes a client as nobody.
const SCRIPT: &str = r#"
as_nobody() { setpriv --reuid=65534 --regid=65534 --clear-groups "$@"; }
record() {
    "$HMTT" record "$@" 2>/dev/shm/log & daemon=$!
    until grep -q recording\; /dev/shm/log; do kill -0 $daemon; sleep 0.2; done
    rm /dev/shm/log
}
mkfifo /dev/shm/go
(read -r _ </dev/shm/go; as_nobody ./released) &
record -o one -p $!
as_nobody ./released; ./released
echo >/dev/shm/go; wait

record -o all -a
as_nobody ./released; ./released
kill -TERM $daemon; wait
"#;

fn only_followed_processes_get_rings_and_only_root_commands_the_card(folder: &Path) {
    fs::set_permissions(folder, fs::Permissions::from_mode(0o755)).unwrap();
    build(folder, "released.c", &[]);
    let mut guest = hmtt();
    guest.current_dir(folder).env("HMTT", HMTT).args(["boot", "--", "sh", "-ec", SCRIPT]);
    assert_eq!(succeeds(&mut guest), "refused\nrefused\nserved\nserved\nserved\n");
    assert_eq!(taken(&folder.join("one")), [1, 1, 0]);
    assert_eq!(taken(&folder.join("all")), [2, 1, 1]);
}
