//! The HTML report, in real Chromium. `browser.py` holds what is done there, and expected.

mod many_objects;
mod real;

use std::path::{Path, PathBuf};
use std::process::Command;

use hmtt_annotate::synthetic::Synthetic;
use hmtt_protocol::event::{CardRequest, ProgramEvent};

use self::real::every_table_of_a_real_run_equals_the_report;
use crate::support::{Case, HMTT, Need, cases, fails, hmtt, source, succeeds};

const HOSTILE: &str = "</script><img onerror=alert(1) src=x>";
const CHROMIUM: Need = Need::Program("chromium");
const PLAYWRIGHT: Need = Need::PythonModule("playwright");

pub fn cases() -> Vec<Case> {
    cases![
        the_page_names_the_culprit_and_every_view_filters_the_others: [CHROMIUM, PLAYWRIGHT],
        the_page_of_a_part_has_the_regions_of_that_part: [CHROMIUM, PLAYWRIGHT],
        the_page_of_a_filter_takes_its_rates_over_the_counted_time: [CHROMIUM, PLAYWRIGHT],
        every_table_of_a_real_run_equals_the_report:
            [CHROMIUM, PLAYWRIGHT, Need::Guest("6.1"), Need::Program("sqlite3"), Need::Seconds(120)],
        a_long_trace_has_its_panels_on_request: [CHROMIUM, PLAYWRIGHT, Need::Seconds(30)],
        many_objects_fit_in_5_mb_and_add_up: [CHROMIUM, PLAYWRIGHT],
        a_comparison_shows_each_run: [CHROMIUM, PLAYWRIGHT],
        a_capture_without_a_bus_trace_says_so: [CHROMIUM, PLAYWRIGHT],
        a_page_that_cannot_be_written_is_named,
    ]
}

fn browse(scenario: &str, page: &Path) {
    let script = source("cli/tests/system/page/browser.py");
    succeeds(Command::new("python3").arg(script).arg(scenario).arg(page).env("HMTT", HMTT));
}

/// Writes the page of the capture in `folder`.
fn draw(folder: &Path) -> PathBuf {
    succeeds(hmtt().args(["report", "capture", "--html", "page.html"]).current_dir(folder));
    folder.join("page.html")
}

/// Walks 4000 rows of 496 bytes by rows and then by columns, and a small object after them.
fn walks() -> Synthetic {
    let (vaddr, paddr, rows, small) = (0x5000_0000, 0x100_0000, 4000, 2 << 20);
    let mut machine = Synthetic::default();
    let (reader, task) = (machine.process(11, HOSTILE), machine.process(10, "walker"));
    machine.map(task, vaddr, paddr, 4 << 20);
    for (offset, size, name, site) in
        [(0, rows * 496, "grid", "make_grid"), (small, 4096, HOSTILE, HOSTILE)]
    {
        let stack = machine.stack(&[site, "main"]);
        machine.alloc(task, vaddr + offset, size, stack);
        machine.name_range(task, vaddr + offset, size, name);
    }
    let (channel, message, bytes) = (machine.name(HOSTILE), 1, 100);
    machine.program(task, ProgramEvent::Send { channel, message, bytes });
    machine.program(reader, ProgramEvent::Receive { channel, message, bytes });
    machine.begin_region(task, "rows");
    (0..rows * 496 / 64).for_each(|line| machine.read(paddr + 64 * line));
    machine.end_region(task);
    machine.begin_region(task, "columns");
    for column in 0..62 {
        (0..rows).for_each(|row| machine.read(paddr + 496 * row + 8 * column));
    }
    machine.end_region(task);
    (0..9000).for_each(|line| machine.read(paddr + small + 64 * (line % 64)));
    machine.clock();
    machine
}

fn the_page_names_the_culprit_and_every_view_filters_the_others(folder: &Path) {
    walks().save(&folder.join("capture")).unwrap();
    browse("walks", &draw(folder));
}

fn the_page_of_a_part_has_the_regions_of_that_part(folder: &Path) {
    let mut machine = walks();
    let other = machine.process(12, "other");
    machine.begin_region(other, "elsewhere");
    machine.wait(100_000);
    machine.end_region(other);
    machine.save(&folder.join("capture")).unwrap();
    // The second half starts inside the walk by columns.
    let words = ["report", "capture", "--html=page.html", "--shard=2/2", "--pid=10"];
    succeeds(hmtt().args(words).current_dir(folder));
    browse("part", &folder.join("page.html"));
}

fn the_page_of_a_filter_takes_its_rates_over_the_counted_time(folder: &Path) {
    let (mut machine, address) = (Synthetic::default(), 0x100_0000);
    let (task, stack) = (machine.process(10, "walker"), machine.stack(&["make_grid"]));
    machine.map(task, address, address, 8 << 20);
    machine.alloc(task, address, 8 << 20, stack);
    machine.name_range(task, address, 8 << 20, "grid");
    machine.wait(5_000_000);
    machine.begin_region(task, "work");
    machine.write(address);
    machine.program(task, ProgramEvent::Card(CardRequest::Pause));
    machine.wait(2_000_000);
    machine.program(task, ProgramEvent::Card(CardRequest::Start));
    // With the silence around the events, that is 64 bytes for each 10 ns of the region.
    machine.pace = 5;
    (0..802).for_each(|line| machine.read(address + 64 * line));
    machine.end_region(task);
    machine.save(&folder.join("capture")).unwrap();
    let filters = "--region=work --during=work --process=walker --site=make_grid --object=grid";
    let words = ["report", "capture", "--html=page.html"];
    succeeds(hmtt().args(words).args(filters.split(' ')).current_dir(folder));
    browse("filtered", &folder.join("page.html"));
}

fn many_objects_fit_in_5_mb_and_add_up(folder: &Path) {
    many_objects::save(&folder.join("capture"), 100_000, 400_000, 1).unwrap();
    let page = draw(folder);
    assert!(page.metadata().unwrap().len() <= 5_000_000);
    browse("many_objects", &page);
}

fn a_long_trace_has_its_panels_on_request(folder: &Path) {
    many_objects::save(&folder.join("capture"), 1000, 11_000_000, 250).unwrap();
    browse("without_panels", &draw(folder));
    succeeds(
        hmtt()
            .args(["report", "capture", "--html=page.html", "--all-analyses"])
            .current_dir(folder),
    );
    browse("with_panels", &folder.join("page.html"));
}

fn a_comparison_shows_each_run(folder: &Path) {
    let run = |reads: u64| {
        let (mut machine, capture) = (Synthetic::default(), folder.join(reads.to_string()));
        let task = machine.process(10, HOSTILE);
        machine.map(task, 0, 0, 1 << 20);
        (0..reads).for_each(|line| machine.read(64 * line));
        machine.clock();
        machine.save(&capture).unwrap();
        capture
    };
    let page = folder.join("page.html");
    let mut compare = hmtt();
    compare
        .args(["compare", "--warmup=0"])
        .args((900..906).map(run))
        .arg("--with")
        .args((500..506).map(run));
    succeeds(compare.arg("--html").arg(&page));
    browse("comparison", &page);
}

fn a_capture_without_a_bus_trace_says_so(folder: &Path) {
    let manifest = hmtt_capture::Manifest::new(hmtt_capture::CardKind::None);
    let writer = hmtt_capture::Writer::create(folder.join("capture"), manifest).unwrap();
    writer.events().write(&walks().events).unwrap();
    writer.finish().unwrap();
    browse("events_only", &draw(folder));
}

fn a_page_that_cannot_be_written_is_named(folder: &Path) {
    Synthetic::default().save(&folder.join("capture")).unwrap();
    let error =
        fails(hmtt().args(["report", "capture", "--html", "absent/page.html"]).current_dir(folder));
    assert!(error.contains("cannot write absent/page.html"), "{error}");
}
