//! Rules and detectors on made-up captures, whose right answers are known.

mod detectors;
mod file;
mod filters;
mod live;
mod losses;
mod rules;

use std::path::Path;
use std::sync::atomic::AtomicBool;

use hmtt_annotate::synthetic::{Synthetic, Task};
use hmtt_annotate::{Filter, Options};
use hmtt_machine::dram::{DEFAULT_PRESET, Dram};
use hmtt_protocol::VirtAddr;
use hmtt_protocol::event::ProgramEvent;
use hmtt_watch::{Alert, Error, News, Rules, Settings, Status};

const PAGE: u64 = 0x1000;
const KEY: u64 = 0x5000_0000;
const FRAME: u64 = 0x10_0000;

fn load(text: &str) -> Result<Rules, Error> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    Rules::load(file.path())
}

fn watch(capture: &Path, rules: &str, (filter, tally): (Filter, bool), tell: &mut dyn FnMut(News)) {
    let (rules, dram) = (load(rules).unwrap(), Dram::load(DEFAULT_PRESET).unwrap());
    let options = Options { filter, ..Options::default() };
    let settings = Settings { rules, dram, tally, options, speed: None };
    hmtt_watch::watch(capture, &settings, &AtomicBool::new(false), tell).unwrap();
}

/// The alerts, and the last status.
fn replay(mut machine: Synthetic, rules: &str, filter: Filter) -> (Vec<Alert>, Box<Status>) {
    let folder = tempfile::tempdir().unwrap();
    machine.clock();
    machine.save(folder.path()).unwrap();
    let [without_tally, with_tally] = [false, true].map(|tally| {
        let (mut alerts, mut last) = (Vec::new(), Box::<Status>::default());
        watch(folder.path(), rules, (filter.clone(), tally), &mut |news| match news {
            News::Alert(alert) => alerts.push(*alert),
            News::Status(status) => last = status,
            News::Warning(_) => {}
        });
        (alerts, last)
    });
    // Without the tally, few accesses are given an owner, which must change no alert.
    let told =
        |(alerts, last): &(Vec<Alert>, Box<Status>)| (format!("{alerts:?}"), last.trust.accesses);
    assert_eq!(told(&without_tally), told(&with_tally));
    with_tally
}

fn alerts(machine: Synthetic, rules: &str) -> Vec<Alert> {
    replay(machine, rules, Filter::default()).0
}

/// With every repeat, and a question mark after an uncertain one.
fn told(machine: Synthetic, rules: &str) -> Vec<String> {
    let line = |alert: Alert| {
        format!("{} at {}{}", alert.message, alert.paddr, if alert.certain { "" } else { "?" })
    };
    alerts(machine, &format!("repeat_after = 0\n{rules}")).into_iter().map(line).collect()
}

/// Process 10 runs on CPU 0, with a sensitive page called `key`.
fn vault(cpus: u16) -> (Synthetic, Task) {
    let mut machine = Synthetic::new(cpus);
    let vault = machine.process(10, "vault");
    machine.map(vault, KEY, FRAME, PAGE);
    let name = machine.name("key");
    machine.program(vault, ProgramEvent::Sensitive { vaddr: VirtAddr(KEY), size: PAGE, name });
    (machine, vault)
}
