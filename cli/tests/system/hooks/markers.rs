use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::path::Path;

use hmtt_capture::Capture;
use hmtt_protocol::event::{Body, KernelEvent, ProgramEvent};
use hmtt_protocol::{MarkerWindow, Op, Sighting};

use super::{HERE, events, futex, heap};
use crate::support::{Case, Need, cases, compile, hmtt, succeeds};

pub fn cases() -> Vec<Case> {
    cases![dma_futex_and_heap_markers_reach_the_bus: [Need::Guest("6.1")]]
}

fn dma_futex_and_heap_markers_reach_the_bus(folder: &Path) {
    for program in ["futex.c", "heap.c"] {
        compile::<&str>(folder, &format!("{HERE}/{program}"), &[]);
    }
    fs::write(folder.join("disk"), [0; 1 << 16]).unwrap();
    let work = "./futex >futex.out && ./heap >heap.out && dd if=/dev/nvme0n1 of=/dev/null iflag=direct count=4";
    let mut run = hmtt();
    run.args([
        "run",
        "-o",
        "capture",
        "--disk",
        "disk",
        "--heap",
        "uprobes",
        "--exact",
        "futex,heap",
    ]);
    succeeds(run.args(["--", "sh", "-c", work]).current_dir(folder));

    let events = events(&folder.join("capture"));
    let printed = |name| fs::read_to_string(folder.join(name)).unwrap();
    futex::check(&printed("futex.out"), &events);
    heap::check(&printed("heap.out"), &events);

    let Body::Kernel(KernelEvent::Session(session)) = &events[0].body else { panic!() };
    let on_bus = markers(&folder.join("capture"), session.window.unwrap());
    // The card starts after the hooks and stops before them, so only the command's time counts.
    let command = |event: &hmtt_protocol::event::Event| matches!(&event.body, Body::Kernel(KernelEvent::ProcessStart { name, .. }) if name == "futex");
    let start = events.iter().position(command).unwrap();
    let is_dma = |body: &Body| matches!(body, Body::Kernel(KernelEvent::Dma { .. }));
    let end = events.iter().rposition(|event| is_dma(&event.body)).unwrap();
    let mut found = BTreeSet::new();
    for event in &events[start..=end] {
        let kind = match &event.body {
            Body::Kernel(KernelEvent::FutexWait { .. }) => "wait",
            Body::Kernel(KernelEvent::FutexWake { .. }) => "wake",
            Body::Program(ProgramEvent::Alloc { .. }) => "alloc",
            Body::Program(ProgramEvent::Free { .. }) => "free",
            body if is_dma(body) => "dma",
            _ => continue,
        };
        let mark = event.mark.unwrap_or_else(|| panic!("unmarked: {event:?}"));
        // A cycle is a nanosecond, which tells apart the markers that share a slot.
        let cycles = on_bus.get(&(mark.stream, mark.sequence % MarkerWindow::SEQUENCES));
        let offsets = cycles.into_iter().flatten().map(|&cycle| cycle.wrapping_sub(event.time.0));
        found.insert((kind, offsets.map(|offset| offset as i64).collect::<Vec<_>>()));
    }
    let kinds: BTreeSet<_> = found.iter().map(|(kind, _)| *kind).collect();
    assert_eq!(kinds, ["alloc", "dma", "free", "wait", "wake"].into());
    let fits_all = |clock: &i64| {
        found
            .iter()
            .all(|(_, offsets)| offsets.iter().any(|offset| offset.abs_diff(*clock) < 100_000))
    };
    assert!(found.first().unwrap().1.iter().any(fits_all), "{found:?}");
}

/// The cycles at which each stream's slots were read.
fn markers(capture: &Path, window: MarkerWindow) -> HashMap<(u16, u64), Vec<u64>> {
    let capture = Capture::open(capture).unwrap();
    let (mut reader, mut records) = (capture.reader(), Vec::new());
    let mut markers: HashMap<_, Vec<_>> = HashMap::new();
    for block in 0..capture.bus_blocks().len() {
        reader.bus(block, &mut records).unwrap();
        for record in records.iter().filter(|record| record.op() == Op::Read) {
            if let Some(Sighting::Marker { stream, slot }) = window.sight(record.address()) {
                markers.entry((stream, slot.into())).or_default().push(record.cycle.0);
            }
        }
    }
    markers
}
