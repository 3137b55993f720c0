use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use hmtt_annotate::{Options, Placed, Trace};
use hmtt_capture::Capture;
use hmtt_protocol::BusRecord;
use hmtt_protocol::event::{Body, KernelEvent, ProgramEvent};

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
        // The waits are held against the program's own clock, which counts the tracer's time.
        "--machine=simple",
        "--blind",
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

    let trace = Trace::open(&folder.join("capture"), &Options::default()).unwrap();
    let (window, bus) =
        (trace.catalogue().session().unwrap().window.unwrap(), records(trace.capture()));
    // The card starts after the hooks, so only the command's time counts.
    let is_early = |placed: &Placed| !matches!(&placed.event.body, Body::Kernel(KernelEvent::ProcessStart { name, .. }) if name == "futex");
    let mut kinds = BTreeSet::new();
    for Placed { event, marker, .. } in trace.events().map(Result::unwrap).skip_while(is_early) {
        kinds.insert(match &event.body {
            Body::Kernel(KernelEvent::FutexWait { .. }) => "wait",
            Body::Kernel(KernelEvent::FutexWake { .. }) => "wake",
            Body::Program(ProgramEvent::Alloc { .. }) => "alloc",
            Body::Program(ProgramEvent::Free { .. }) => "free",
            Body::Kernel(KernelEvent::Dma { .. }) => "dma",
            _ => continue,
        });
        let (mark, index) =
            event.mark.zip(marker).unwrap_or_else(|| panic!("no marker: {event:?}"));
        assert_eq!(bus[index as usize].address(), window.address(mark));
    }
    assert_eq!(kinds, ["alloc", "dma", "free", "wait", "wake"].into());
}

fn records(capture: &Capture) -> Vec<BusRecord> {
    let mut reader = capture.reader();
    let blocks = (0..capture.bus_blocks().len()).flat_map(|block| {
        let mut records = Vec::new();
        reader.bus(block, &mut records).unwrap();
        records
    });
    blocks.collect()
}
