//! Each score is high on a true capture, and falls on one that is spoilt in its own way.

use std::fs;
use std::path::Path;

use hmtt_capture::{Capture, Writer};
use hmtt_protocol::event::{Body, Event, KernelEvent, Origin, ProgramEvent};
use hmtt_protocol::{BusRecord, Mark, Op, Sighting};
use hmtt_vm_abi::WINDOW;
use serde_json::Value;

use super::{
    A_FEW_PAGES, GUEST, LARGE, PIPELINE, assert_meets_the_bar, assert_scores, info, run, share,
};
use crate::support::{Case, cases, compile, hmtt, json, succeeds};

pub fn cases() -> Vec<Case> {
    cases![
        with_details_every_score_meets_the_bar_on_two_cpus: [GUEST],
        blind_reads_of_two_workers_keep_what_they_share: [GUEST],
        the_owners_score_falls_with_shifted_markers_or_withheld_events: [GUEST],
        the_other_scores_fall_with_wrong_threads_objects_and_sites: [GUEST],
    ]
}

const BLIND: [&str; 4] = ["--truth", "--blind", "--llc", "256K"];

fn trace_workers(folder: &Path, flags: &[&str]) {
    let program = compile(folder, "cli/tests/system/virtual_card/workers.c", &["-fno-builtin"]);
    succeeds(run(folder, flags).arg(program));
}

fn with_details_every_score_meets_the_bar_on_two_cpus(folder: &Path) {
    let flags = [&["--truth", "--machine", "desktop", "--llc", "512K"][..], &LARGE].concat();
    trace_workers(folder, &flags);
    let info = info(&folder.join("cap"));
    let accuracy = &info["accuracy"];
    assert_scores(
        accuracy,
        &["/all", "/actors", "/threads", "/objects", "/sites"],
        0.999,
        A_FEW_PAGES,
    );

    let count = |value: &Value| value.as_u64().unwrap();
    let (all, accesses) = (&accuracy["all"], count(&info["trust"]["accesses"]));
    assert_eq!(count(&all["checked"]) + count(&all["unjudged"]), accesses);
    assert!(count(&all["unjudged"]) * 1000 < accesses, "{accuracy}");
    let rows = accuracy["table"].as_object().unwrap().values();
    assert_eq!(
        rows.flat_map(|row| row.as_object().unwrap().values()).map(count).sum::<u64>(),
        accesses
    );
    for (truth, answer) in
        [("program", "that_page"), ("kernel_for_process", "that_page"), ("kernel", "kernel")]
    {
        assert!(count(&accuracy["table"][truth][answer]) > 1000, "{accuracy}");
    }
    let shown = succeeds(hmtt().arg("info").arg(folder.join("cap")));
    assert!(shown.contains("objects of reads") && shown.contains("truth, by answer"), "{shown}");
}

fn blind_reads_of_two_workers_keep_what_they_share(folder: &Path) {
    trace_workers(
        folder,
        &[&["--truth", "--blind", "--machine", "desktop", "--llc", "512K"][..], &LARGE].concat(),
    );
    let info = info(&folder.join("cap"));
    let accuracy = &info["accuracy"];
    assert_scores(accuracy, &["/private"], 0.995, A_FEW_PAGES);
    // The daemon reads files that the workers have mapped, which in so short a run is up to 1%.
    assert_scores(accuracy, &["/all/reads_of_unshared_frames"], 0.98, 0.02);
    // The prefetcher runs ahead into what the program is about to allocate, which counts as wrong.
    assert_scores(accuracy, &["/objects/filling_a_line"], 0.92, 0.08);
    assert!((2.0..2.5).contains(&accuracy["mean_candidates"].as_f64().unwrap()), "{accuracy}");

    let reads = |key: &str, name: &str| -> u64 {
        let report = json(hmtt().arg("report").arg(folder.join("cap")).args(["--by", key]));
        let rows = report["rows"].as_array().unwrap().iter();
        let rows = rows.filter(|row| row["name"].as_str().unwrap().starts_with(name));
        rows.map(|row| row["reads"].as_u64().unwrap()).sum()
    };
    let ambiguous = reads("process", "[ambiguous]");
    assert!(ambiguous > 50_000, "{info}");
    for (key, name) in [
        ("program", "workers"),
        ("mapping", "[anon]"),
        ("object", "make_table"),
        ("site", "make_table"),
    ] {
        assert!(
            reads(key, "[ambiguous]") * 20 < ambiguous && reads(key, name) > ambiguous * 9 / 10,
            "by {key}"
        );
    }
}

/// The accuracy of a copy of `cap` with the same truth, and records and events changed on the way.
fn spoilt(
    folder: &Path,
    name: &str,
    change: impl Fn(&mut BusRecord),
    mut keep: impl FnMut(&mut Event) -> bool,
) -> Value {
    let (original, copy) = (Capture::open(folder.join("cap")).unwrap(), folder.join(name));
    let writer = Writer::create(&copy, original.manifest().clone()).unwrap();
    let mut reader = original.reader();
    for block in 0..original.bus_blocks().len() {
        let mut records = Vec::new();
        reader.bus(block, &mut records).unwrap();
        records.iter_mut().for_each(&change);
        writer.bus().write(&records).unwrap();
    }
    for block in 0..original.event_blocks().len() {
        let mut events = Vec::new();
        reader.events(block, &mut events).unwrap();
        events.retain_mut(&mut keep);
        writer.events().write(&events).unwrap();
    }
    writer.finish().unwrap();
    fs::copy(folder.join("cap/truth.zst"), copy.join("truth.zst")).unwrap();
    info(&copy)["accuracy"].take()
}

fn changed(folder: &Path, name: &str, mut change: impl FnMut(&mut Event)) -> Value {
    spoilt(
        folder,
        name,
        |_| {},
        |event| {
            change(event);
            true
        },
    )
}

fn the_owners_score_falls_with_shifted_markers_or_withheld_events(folder: &Path) {
    succeeds(run(folder, &BLIND).args(["sh", "-c", PIPELINE, "3"]));
    let same = changed(folder, "same", |_| {});
    assert_meets_the_bar(&same);
    assert_scores(&same, &["/all"], 0.98, A_FEW_PAGES);

    let shift = |record: &mut BusRecord| {
        if let Some(Sighting::Marker { stream, slot }) = WINDOW.sight(record.address()) {
            let later = WINDOW.address(Mark { stream, sequence: u64::from(slot) + 40 });
            *record = BusRecord::new(record.cycle, later, Op::Read);
        }
    };
    let shifted = spoilt(folder, "shifted", shift, |_| true);
    assert!(share(&shifted, &["right"]) < 0.99, "{shifted}");

    let mut random = fastrand::Rng::with_seed(3);
    let is_map = |event: &Event| matches!(event.body, Body::Kernel(KernelEvent::Map { .. }));
    let withheld = spoilt(folder, "withheld", |_| {}, |event| !is_map(event) || random.bool());
    assert!(share(&withheld, &["right"]) < 0.9, "{withheld}");

    // These two spoil only what the kernel does, which a score of programs' accesses would not show.
    let unprepared = changed(folder, "unprepared", |event| {
        if let Body::Kernel(KernelEvent::Map { origin: origin @ Origin::Fresh, .. }) =
            &mut event.body
        {
            *origin = Origin::Existing;
        }
    });
    let is_kernels = |event: &Event| {
        matches!(
            event.body,
            Body::Kernel(KernelEvent::KernelMemory { .. } | KernelEvent::PageTable { .. })
        )
    };
    let unreported = spoilt(folder, "unreported", |_| {}, |event| !is_kernels(event));
    for (accuracy, truth, answer) in
        [(unprepared, "kernel_for_process", "kernel"), (unreported, "kernel", "other_page")]
    {
        for place in [&format!("/table/{truth}/{answer}"), "/all/wrong"] {
            let [before, after] =
                [&same, &accuracy].map(|it| it.pointer(place).unwrap().as_u64().unwrap());
            assert!(after > before, "{place}: {accuracy}");
        }
    }
}

fn the_other_scores_fall_with_wrong_threads_objects_and_sites(folder: &Path) {
    trace_workers(folder, &BLIND);
    let same = changed(folder, "same", |_| {});
    assert_scores(&same, &["/objects/filling_a_line"], 0.995, A_FEW_PAGES);
    assert_scores(&same, &["/threads", "/sites"], 0.9, 0.02);
    let rises = |accuracy: &Value, score: &str| {
        let wrong = |accuracy: &Value| share(&accuracy[score], &["wrong"]);
        wrong(accuracy) > wrong(&same) + 0.02
    };

    let first_thread = changed(folder, "threads", |event| {
        if let Body::Kernel(KernelEvent::Switch { space: Some(_), .. }) = event.body {
            event.tid = event.pid;
        }
    });
    assert!(rises(&first_thread, "threads") && !rises(&first_thread, "actors"), "{first_thread}");

    let nobody = changed(folder, "actors", |event| {
        if let Body::Kernel(KernelEvent::Switch { space, .. }) = &mut event.body {
            (*space, event.pid, event.tid) = (None, 0, 0);
        }
    });
    assert!(rises(&nobody, "actors"), "{nobody}");

    let longer = changed(folder, "objects", |event| {
        if let Body::Program(ProgramEvent::Alloc { size, .. }) = &mut event.body {
            *size += 1;
        }
    });
    assert!(rises(&longer, "objects") && !rises(&longer, "sites"), "{longer}");

    // Each object then keeps the place and the size of its successors.
    let mut seen = std::collections::HashSet::new();
    let stale = spoilt(
        folder,
        "stale",
        |_| {},
        |event| match event.body {
            Body::Program(ProgramEvent::Alloc { vaddr, .. }) => seen.insert(vaddr),
            Body::Program(ProgramEvent::Free { .. }) => false,
            _ => true,
        },
    );
    assert!(rises(&stale, "objects"), "{stale}");

    let mut first = None;
    let one_site = changed(folder, "sites", |event| {
        if let Body::Program(ProgramEvent::Alloc { stack, .. }) = &mut event.body {
            *stack = *first.get_or_insert(*stack);
        }
    });
    assert!(rises(&one_site, "sites") && !rises(&one_site, "objects"), "{one_site}");
}
