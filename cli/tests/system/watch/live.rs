//! `hmtt watch` beside a writer that has the capture open.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::{Child, ChildStdout, Stdio};

use hmtt_annotate::synthetic::{Synthetic, Task};
use hmtt_capture::Writer;
use hmtt_protocol::VirtAddr;
use hmtt_protocol::event::ProgramEvent;
use serde_json::Value;

use crate::files::assert_says;
use crate::support::{Case, cases, hmtt, wait_until};

const KEY: u64 = 0x5000_0000;
const FRAME: u64 = 0x10_0000;

pub fn cases() -> Vec<Case> {
    cases![
        a_damaged_block_of_events_is_counted_and_leaves_no_alert_certain,
        memory_does_not_grow_with_allocations,
        memory_does_not_grow_while_no_marker_comes,
    ]
}

/// A machine in which `vault` has a sensitive page, and `spy` runs.
struct Rig {
    machine: Synthetic,
    vault: Task,
    spy: Task,
    writer: Writer,
}

struct Watcher {
    child: Child,
    alerts: BufReader<ChildStdout>,
}

impl Rig {
    fn new(folder: &Path) -> Self {
        let mut machine = Synthetic::default();
        let (vault, name) = (machine.process(10, "vault"), machine.name("key"));
        machine.map(vault, KEY, FRAME, 4096);
        machine.program(vault, ProgramEvent::Sensitive { vaddr: VirtAddr(KEY), size: 4096, name });
        let spy = machine.process(20, "spy");
        Self { machine, vault, spy, writer: Synthetic::create(&folder.join("capture")).unwrap() }
    }

    fn store(&mut self) {
        self.machine.move_to(&self.writer).unwrap();
        self.writer.bus().flush().unwrap();
        self.writer.events().flush().unwrap();
    }

    /// With enough clock markers after the read for a watcher to judge it.
    fn read_key(&mut self) {
        self.machine.clock();
        self.machine.read(FRAME);
        for _ in 0..10 {
            self.machine.wait(1_000_000);
            self.machine.clock();
        }
        self.store();
    }

    fn allocate_and_free(&mut self, thousands: u64, has_markers: bool) {
        let stack = self.machine.stack(&["churn"]);
        for _ in 0..thousands {
            for _ in 0..1000 {
                self.machine.alloc(self.spy, 0x9000, 64, stack);
                self.machine.free(self.spy, 0x9000);
            }
            if has_markers {
                self.machine.clock();
            }
            self.store();
        }
    }
}

impl Watcher {
    fn start(folder: &Path) -> Self {
        fs::write(folder.join("rules"), "repeat_after = 0").unwrap();
        let mut watch = hmtt();
        watch.args(["watch", "capture", "--rules", "rules"]).current_dir(folder);
        let mut child = watch.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        Self { alerts: BufReader::new(child.stdout.take().unwrap()), child }
    }

    fn next_alert(&mut self) -> Value {
        serde_json::from_str(&self.alerts.by_ref().lines().next().unwrap().unwrap()).unwrap()
    }

    /// A field of `/proc/PID/file`.
    fn figure(&self, file: &str, field: &str) -> u64 {
        let text = fs::read_to_string(format!("/proc/{}/{file}", self.child.id())).unwrap();
        let value = text.lines().find_map(|line| line.strip_prefix(field)).unwrap();
        value.split_whitespace().next().unwrap().parse().unwrap()
    }

    fn peak_megabytes(&self) -> u64 {
        self.figure("status", "VmHWM:") / 1024
    }

    /// What it has said by the end.
    fn finish(self, rig: Rig) -> String {
        rig.machine.finish(&rig.writer).unwrap();
        let output = self.child.wait_with_output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stderr).unwrap()
    }
}

fn a_damaged_block_of_events_is_counted_and_leaves_no_alert_certain(folder: &Path) {
    let mut rig = Rig::new(folder);
    rig.read_key();
    rig.machine.unmap(rig.vault, KEY, FRAME, 4096);
    rig.machine.map(rig.spy, 0x9000, FRAME, 4096);
    rig.store();
    let segment = folder.join("capture/events-000000.seg");
    let segment = File::options().read(true).write(true).open(segment).unwrap();
    let (last, mut byte) = (segment.metadata().unwrap().len() - 1, [0]);
    segment.read_exact_at(&mut byte, last).unwrap();
    segment.write_all_at(&[!byte[0]], last).unwrap();
    rig.read_key();

    let mut watcher = Watcher::start(folder);
    assert_eq!([(); 2].map(|()| watcher.next_alert()["certain"].clone()), [true, false]);
    assert_says(&watcher.finish(rig), "lost 0 records and 2 events");
}

fn memory_does_not_grow_with_allocations(folder: &Path) {
    let (mut rig, mut watcher) = (Rig::new(folder), Watcher::start(folder));
    let [early, late] = [400, 800].map(|thousands| {
        rig.allocate_and_free(thousands, true);
        rig.read_key();
        watcher.next_alert();
        watcher.peak_megabytes()
    });
    // The table of objects alone would take 25 MB more, in memory or in a file.
    assert!(late < early + 12, "{early} MB, then {late} MB");
    assert!(watcher.figure("io", "wchar:") < 1 << 20);
    watcher.finish(rig);
}

fn memory_does_not_grow_while_no_marker_comes(folder: &Path) {
    let (mut rig, mut watcher) = (Rig::new(folder), Watcher::start(folder));
    rig.read_key();
    watcher.next_alert();
    let early = watcher.peak_megabytes();
    rig.allocate_and_free(500, false);
    // It has taken all that it will once it has long read next to nothing.
    let (mut read, mut idle_checks) = (0, 0);
    wait_until("the watcher to rest", || {
        let is_idle = watcher.figure("io", "rchar:") < read + 1000;
        read = watcher.figure("io", "rchar:");
        idle_checks = if is_idle { idle_checks + 1 } else { 0 };
        idle_checks > 20
    });
    let late = watcher.peak_megabytes();
    // Held in memory, a million events take over 100 MB.
    assert!(late < early + 40, "{early} MB, then {late} MB");
    rig.read_key();
    assert_eq!(watcher.next_alert()["rule"], "key");
    watcher.finish(rig);
}
