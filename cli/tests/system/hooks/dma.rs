//! Where the hooks place a buffer is checked against pagemap, and against what memory holds there.

use std::collections::HashMap;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::Stdio;

use hmtt_protocol::PAGE_SIZE;
use hmtt_protocol::event::DmaAction::{self, AllocCoherent, FreeCoherent, Map, SyncForCpu, Unmap};
use hmtt_protocol::event::DmaDirection::{self, Both, FromDevice, ToDevice};
use hmtt_protocol::event::{Body, KernelEvent};

use super::{HERE, events, facts};
use crate::support::{Case, HMTT, Need, compile, hmtt, json, on_each_kernel};

/// The cards are wired to each other, and to nothing else.
const DEVICES: &str = "-drive if=none,id=disk,driver=null-co,read-zeroes=on,size=64M \
    -device nvme,drive=disk,serial=1 \
    -netdev hubport,id=a,hubid=0 -device e1000,netdev=a,romfile= \
    -netdev hubport,id=b,hubid=0 -device e1000,netdev=b,romfile=";

/// As in `dma.c`.
const SECTOR: u64 = 0x12340;

/// The driver's default of 1,024 commands and completions.
const QUEUE_BYTES: u64 = 1024 * (64 + 16);

pub fn cases() -> Vec<Case> {
    let needs = |_| vec![Need::Seconds(30)];
    let mut cases = on_each_kernel("dma_is_placed", |at, series| check(at, series, false), needs);
    let behind_an_iommu = |folder: &Path, series: &str| check(folder, series, true);
    cases.extend(on_each_kernel("dma_is_placed_behind_an_iommu", behind_an_iommu, needs));
    cases
}

#[derive(Debug)]
struct Piece {
    driver: String,
    action: DmaAction,
    direction: DmaDirection,
    paddr: u64,
    size: u64,
    /// What the range holds after the recording.
    bytes: Vec<u8>,
}

fn check(folder: &Path, series: &str, iommu: bool) {
    let (output, pieces) = record(folder, series, iommu);
    let facts = facts(&output);
    assert_eq!(facts["iommu"], [[u64::from(iommu)]]);
    let of = |driver| pieces.iter().filter(move |piece| piece.driver == driver);

    for page in facts["page"].iter().map(|page| page[0]) {
        let covers =
            |piece: &&Piece| piece.paddr <= page && page + PAGE_SIZE <= piece.paddr + piece.size;
        let steps: Vec<_> = of("nvme").filter(covers).map(|at| (at.action, at.direction)).collect();
        assert!(steps.ends_with(&[(Map, FromDevice), (Unmap, FromDevice)]), "{page:#x}: {steps:?}");
    }

    let holds = |driver, action, direction, contents: &[u8]| {
        let mut pieces = of(driver).filter(|at| (at.action, at.direction) == (action, direction));
        pieces.any(|piece| piece.bytes.windows(contents.len()).any(|there| there == contents))
    };
    assert!(holds("nvme", AllocCoherent, Both, &SECTOR.to_le_bytes()), "no queue holds the read");
    let queues = of("nvme").filter(|at| at.action == AllocCoherent).map(|at| at.size).sum::<u64>();
    assert!(queues >= QUEUE_BYTES, "the queues have only {queues} bytes");
    for action in [Map, Unmap] {
        assert!(holds("e1000", action, ToDevice, &[b'L'; 1000]), "{action:?} of the sent frame");
        assert!(
            holds("e1000", action, FromDevice, &[b'L'; 1000]),
            "{action:?} of the received one"
        );
    }
    // Later kernels leave out a sync that has nothing to do, which must be said.
    let info = json(hmtt().arg("info").arg(folder.join("capture")));
    let spots = info["blind_spots"].as_array().unwrap();
    assert!(spots.iter().all(|spot| spot.to_string().contains("most DMA syncs")), "{spots:?}");
    let has_sync = holds("e1000", SyncForCpu, FromDevice, &[b'S'; 100]);
    assert!(has_sync || !spots.is_empty(), "no sync of the short frame");

    let mut live = HashMap::new();
    for Piece { action, paddr, size, .. } in of("e1000") {
        let count: &mut i32 = live.entry((paddr, size)).or_default();
        *count += i32::from(matches!(action, Map | AllocCoherent));
        *count -= i32::from(matches!(action, Unmap | FreeCoherent));
        assert!(*count >= 0, "{action:?} of {paddr:#x}, which had no start");
    }
    assert!(of("e1000").any(|piece| piece.action == FreeCoherent));
    let bytes = |action| of("nvme").filter(|at| at.action == action).map(|at| at.size).sum::<u64>();
    assert_eq!(bytes(Map), bytes(Unmap), "the disk has kept a buffer");
}

fn record(folder: &Path, series: &str, iommu: bool) -> (String, Vec<Piece>) {
    compile::<&str>(folder, &format!("{HERE}/dma.c"), &[]);
    let mut boot = hmtt();
    boot.args(["boot", "--kernel", series, "--memory", "512M", "--kernel-arg", "ipv6.disable=1"]);
    if iommu {
        boot.args(["--qemu-arg=-device", "--qemu-arg=intel-iommu", "--kernel-arg=intel_iommu=on"]);
    }
    boot.args(DEVICES.split(' ').map(|word| format!("--qemu-arg={word}")));
    boot.args([
        "--",
        "./dma",
        "watch",
        "\"$HMTT\" record --dma --heap off -o capture -- ./dma work",
    ]);
    boot.env("HMTT", HMTT).current_dir(folder).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut guest = boot.spawn().unwrap();
    let mut lines = BufReader::new(guest.stdout.take().unwrap()).lines().map(Result::unwrap);
    let output: Vec<String> = lines.by_ref().take_while(|line| line != "recorded").collect();

    let mut pieces = pieces(&folder.join("capture"));
    let ranges: String = pieces.iter().map(|at| format!("{} {}\n", at.paddr, at.size)).collect();
    guest.stdin.take().unwrap().write_all(ranges.as_bytes()).unwrap();
    assert!(guest.wait().unwrap().success());
    let memory = fs::read(folder.join("memory")).unwrap();
    let mut rest = &memory[..];
    for piece in &mut pieces {
        piece.bytes = rest.split_off(..piece.size as usize).unwrap().to_vec();
    }
    (output.join("\n"), pieces)
}

fn pieces(capture: &Path) -> Vec<Piece> {
    let (mut drivers, mut pieces) = (HashMap::new(), Vec::new());
    for event in events(capture) {
        match event.body {
            Body::Kernel(KernelEvent::Device { device, name }) => {
                drivers.insert(device, name.split(' ').next().unwrap().to_owned());
            }
            Body::Kernel(KernelEvent::Dma { action, device, direction, paddr, size }) => {
                let (driver, paddr) = (drivers[&device].clone(), paddr.0);
                pieces.push(Piece { driver, action, direction, paddr, size, bytes: Vec::new() });
            }
            _ => {}
        }
    }
    pieces
}
